"""The direct link: one signed HTTP request for each parcel."""
