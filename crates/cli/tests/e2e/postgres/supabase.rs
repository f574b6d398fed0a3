//! The preset, and the builds that are downloaded.

use sandtest_resource::QuickReset;
use sandtest_spec::config::Preset;

use super::database::Project;

const MIGRATION: &str = r#"
    create extension if not exists "pg_graphql" with schema "graphql";
    create extension if not exists "pgsodium" with schema "pgsodium";
    create extension if not exists "supabase_vault" with schema "vault";
    create extension pg_net with schema extensions;
    create extension pg_cron with schema pg_catalog;
    create extension http with schema extensions;
    create extension citext;
    create table notes (id uuid default uuid_generate_v4(), owner uuid references auth.users default auth.uid(), body text);
    alter table notes enable row level security;
    create policy own on notes to authenticated using (owner = auth.uid());
    create policy own on storage.objects using ((storage.foldername(name))[1] = auth.uid()::text);
    alter publication supabase_realtime add table notes;
    create trigger hook after insert on notes for each row
        execute function supabase_functions.http_request('https://hooks.test/n', 'POST', '{}', '{}', '1000');
    select cron.schedule('nightly', '0 3 * * *', 'vacuum');
"#;

const SEED: &str = "
    insert into auth.users (id, email, encrypted_password, raw_user_meta_data)
    values ('00000000-0000-0000-0000-000000000001', 'a@example.com', crypt('pw', gen_salt('bf', 4)), '{}'),
           ('00000000-0000-0000-0000-000000000002', 'b@example.com', '', '{}');
    insert into notes (owner, body) select id, email from auth.users;
    select vault.create_secret('s3cret', 'key');";

const CHECKS: &[(&str, &str)] = &[
    ("set local role anon; select count(*), auth.uid(), auth.jwt() from notes", "0|null|null"),
    ("set local role service_role; select count(*) from notes", "2"),
    (
        r#"set local role authenticated;
           set local request.jwt.claims = '{"sub": "00000000-0000-0000-0000-000000000002", "role": "authenticated"}';
           insert into notes (body) values ('mine'); select body, auth.role() from notes"#,
        "b@example.com|authenticated mine|authenticated",
    ),
    ("select auth.uid()", "null"),
    (
        "select storage.foldername(p), storage.filename(p), storage.extension(p) from format('a/b/c.d.png') p",
        "{a,b}|c.d.png|png",
    ),
    ("select decrypted_secret from vault.decrypted_secrets where name = 'key'", "s3cret"),
    ("select net.http_post(url := 'https://x.test', body := '{\"a\": 1}')", "4"),
    (
        "select url, convert_from(body, 'UTF8')::jsonb #>> '{record,body}' from net.http_request_queue where id > 2",
        "https://hooks.test/n|mine https://x.test|null",
    ),
    (
        "select status from http_get('https://y.test', '{\"q\": \"é 1\"}'::jsonb); select method, uri from http_calls",
        "503 GET|https://y.test?q=%C3%A9+1",
    ),
    ("select jobname, command from cron.job; select cron.unschedule('nightly')", "nightly|vacuum t"),
    ("do 'begin perform realtime.send(null, ''e'', ''t''); end'; select topic from realtime.messages", "t"),
    (
        // The expected token was made with Python's hmac.
        r#"select sign('{"a":1}', 'k')"#,
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJhIjoxfQ.HYfzqBpLbCOo950TeHdytWxg8UHtAmEQCW7ITVky6Gc",
    ),
    (
        r#"select valid from verify(sign('{"exp":1}', 'k'), 'k') union all select valid from verify(sign('{}', 'k'), 'k')
        union all select valid from verify(sign('{}', 'k'), 'other')"#,
        "f t f",
    ),
];

async fn the_preset_works_on(version: u32) {
    let mut project = Project::new(&[("m/1_a.sql", MIGRATION), ("supabase/seed.sql", SEED)]);
    (project.config.preset, project.config.version) = (Some(Preset::Supabase), Some(version));
    let mut database = project.start().await.unwrap();
    assert_eq!(
        database.app.run("select current_setting('server_version_num')::int / 10000").await,
        version.to_string()
    );
    for _ in 0..2 {
        for (sql, expected) in CHECKS {
            assert_eq!(database.app.run(sql).await, *expected, "{sql}");
        }
        assert_eq!(database.postgres.reset(None, true).await.unwrap(), QuickReset::Done);
    }
}

#[tokio::test]
async fn the_preset_works_on_every_version() {
    for version in sandtest_spec::config::Postgres::VERSIONS {
        the_preset_works_on(version).await;
    }
}

#[tokio::test]
async fn postgis_and_pgvector_are_found_from_the_sql() {
    let schema = "create extension postgis; do $$ begin create extension vector; end $$;
                  create table places (at geometry(point, 4326), taste vector(2));
                  insert into places values ('SRID=4326;POINT(1 0)', '[3,4]');";
    let mut database = Project::new(&[("m/schema.sql", schema)]).start().await.unwrap();
    database.app.run("delete from places").await;
    database.reset().await;
    let query = "select round(st_x(st_transform(at, 3857))), taste <-> '[0,0]' from places";
    assert_eq!(database.app.run(query).await, "111319|5");
    database.app.run("delete from spatial_ref_sys").await;
    assert_eq!(database.reset_fully().await, "an extension's table changed (public.spatial_ref_sys)");
}
