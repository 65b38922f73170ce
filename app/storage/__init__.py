"""The database: tables and queries, on SQLite or PostgreSQL."""
