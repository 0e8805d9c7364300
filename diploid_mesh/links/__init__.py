"""How parcels travel. A link proves who sent a parcel, and knows nothing of turns."""
