create table users (
    id bigint generated always as identity primary key,
    email text not null unique,
    api_key text not null unique default gen_random_uuid()
);

-- An address that was mailed a link and has not followed it yet.
create table signups (
    token uuid primary key default gen_random_uuid(),
    email text not null
);
