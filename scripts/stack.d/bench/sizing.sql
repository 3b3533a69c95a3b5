-- Ordinary production sizing, for every contender alike. Durability is untouched.
ALTER SYSTEM SET shared_buffers = '1GB';
ALTER SYSTEM SET max_wal_size = '8GB';
