-- Supabase's roles, schemas and default grants.
CREATE ROLE anon NOINHERIT;
CREATE ROLE authenticated NOINHERIT;
CREATE ROLE service_role NOINHERIT BYPASSRLS;
CREATE ROLE authenticator NOINHERIT LOGIN IN ROLE anon, authenticated, service_role;
CREATE ROLE supabase_admin SUPERUSER;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'dashboard_user', 'pgbouncer', 'pgsodium_keyholder', 'pgsodium_keyiduser', 'pgsodium_keymaker',
        'supabase_auth_admin', 'supabase_functions_admin', 'supabase_read_only_user',
        'supabase_realtime_admin', 'supabase_replication_admin', 'supabase_storage_admin'
    ] LOOP
        EXECUTE format('CREATE ROLE %I', name);
    END LOOP;
    EXECUTE format('ALTER DATABASE %I SET search_path = "$user", public, extensions', current_database());
END $$;

CREATE SCHEMA auth;
CREATE SCHEMA extensions;
CREATE SCHEMA graphql;
CREATE SCHEMA graphql_public;
CREATE SCHEMA pgsodium;
CREATE SCHEMA realtime;
CREATE SCHEMA storage;
CREATE SCHEMA supabase_functions;
CREATE SCHEMA vault;

GRANT USAGE ON SCHEMA public, auth, extensions, graphql_public, realtime, storage, supabase_functions
    TO anon, authenticated, service_role;

ALTER DEFAULT PRIVILEGES FOR ROLE postgres, CURRENT_USER IN SCHEMA public, storage, realtime
    GRANT ALL ON TABLES TO anon, authenticated, service_role;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres, CURRENT_USER IN SCHEMA public, storage, realtime
    GRANT ALL ON SEQUENCES TO anon, authenticated, service_role;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres, CURRENT_USER IN SCHEMA public, storage, realtime
    GRANT ALL ON FUNCTIONS TO anon, authenticated, service_role;

CREATE EXTENSION pgcrypto SCHEMA extensions;
CREATE EXTENSION "uuid-ossp" SCHEMA extensions;
CREATE EXTENSION supabase_vault;

-- Seeds that were dumped from a project set this sequence.
CREATE SEQUENCE pgsodium.key_key_id_seq;
