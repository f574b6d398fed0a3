create table notes (
    id bigint generated always as identity primary key,
    user_id bigint not null references users on delete cascade,
    title text not null,
    body text not null,
    summary text,
    created_at timestamptz not null default now()
);

create index on notes (user_id);
