"""The only truth. Queries are plain functions of a transaction, in SQL that both databases accept."""
