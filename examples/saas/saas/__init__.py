"""A project tracker with a subdomain for each tenant. It uses Postgres, Valkey, S3 and a background worker."""
