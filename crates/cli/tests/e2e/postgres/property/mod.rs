//! Whatever a test does to a random schema, the database equals its baseline after the reset.
//!
//! `SANDTEST_PROPERTY_ROUNDS`, `SANDTEST_PROPERTY_SEED` and `SANDTEST_PROPERTY_VERSION` choose another run.

mod schema;

use fastrand::Rng;
use sandtest_resource::QuickReset;

use self::schema::Schema;
use super::database::{Connection, Project};

const ROUNDS_PER_SCHEMA: u64 = 50;

/// Reads what the app can see, and shares no code with the reset. The table `large` is compared by a digest.
const CONTENTS: &str = "
    select relname, query_to_xml(format(case
        when relkind = 'S' then 'select last_value, is_called from %I'
        when relname = 'large' then 'select md5(string_agg(t::text, '' '' order by ctid)) from only %I t'
        else 'select string_agg(left(t::text, 40) || md5(t::text), '' '' order by ctid) from only %I t'
    end, relname), false, true, '')
    from pg_class where relnamespace = 'public'::regnamespace and relkind in ('r', 'S', 'm') order by 1;
    select relname, relacl, array(select attname from pg_attribute where attrelid = c.oid order by attnum),
           array(select tgname || tgenabled::text from pg_trigger where tgrelid = c.oid and not tgisinternal order by 1)
    from pg_class c where relnamespace = 'public'::regnamespace order by 1;
    select count(*) from pg_trigger t join pg_class c on c.oid = tgrelid where not relhastriggers;
    select enum_range(null::mood), (select count(*) from pg_roles), (select count(*) from pg_largeobject_metadata)";

fn setting(name: &str) -> Option<u64> {
    std::env::var(format!("SANDTEST_PROPERTY_{name}")).ok().map(|value| value.parse().unwrap())
}

#[tokio::test]
async fn the_database_equals_its_baseline_after_every_reset() {
    let (first_seed, rounds) =
        (setting("SEED").unwrap_or(1), setting("ROUNDS").unwrap_or(3 * ROUNDS_PER_SCHEMA));
    let mut tally = Tally::default();
    for seed in (first_seed..).take(rounds.div_ceil(ROUNDS_PER_SCHEMA).try_into().unwrap()) {
        try_schema(seed, &mut tally).await;
        eprintln!("after seed {seed}: {tally:?}");
    }
    assert!(tally.resets_with_changes > rounds / 2 && tally.full_restores > 0, "{tally:?}");
}

#[derive(Debug, Default)]
struct Tally {
    statements: u64,
    refused_statements: u64,
    resets: u64,
    resets_with_changes: u64,
    full_restores: u64,
}

async fn try_schema(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let schema = Schema::new(&mut rng);
    let mut project = Project::new(&[("m/schema.sql", &schema.definition)]);
    project.config.version = setting("VERSION").map(|version| version.try_into().unwrap());
    let mut database = project.start().await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let baseline = database.app.run(CONTENTS).await;
    let mut snapshot = None;
    // Which of the two the quick way leads to. A full restore leaves only its own target.
    let (mut reaches_baseline, mut reaches_snapshot) = (true, false);

    for round in 0..ROUNDS_PER_SCHEMA {
        let mut history = Vec::new();
        write(&database.app, &schema, &mut rng, &mut history, tally).await;
        if rng.u8(..10) == 0 {
            database.postgres.snapshot("saved").await.unwrap();
            reaches_snapshot = true;
            snapshot = Some(database.app.run(CONTENTS).await);
            write(&database.app, &schema, &mut rng, &mut history, tally).await;
        }
        let has_ddl = rng.u8(..25) == 0;
        if has_ddl {
            history.push(schema.ddl(&mut rng));
            database.app.run(history.last().unwrap()).await;
        }
        let (target, expected) = match &snapshot {
            Some(contents) if rng.u8(..4) == 0 => (Some("saved"), contents),
            _ => (None, &baseline),
        };
        tally.resets += 1;
        tally.resets_with_changes += u64::from(database.app.run(CONTENTS).await != *expected);

        let context = format!("seed {seed}, round {round}, to {target:?}, after {history:#?}");
        let outcome = database.postgres.reset(target, rng.u8(..5) == 0).await.expect(&context);
        let is_quick = !has_ddl && if target.is_some() { reaches_snapshot } else { reaches_baseline };
        assert_eq!(outcome == QuickReset::Done, is_quick, "{outcome:?} at {context}");
        if !is_quick {
            tally.full_restores += 1;
            database.restore_to(target).await;
            (reaches_baseline, reaches_snapshot) = (target.is_none(), target.is_some());
        }
        assert_eq!(database.app.run(CONTENTS).await, *expected, "{context}");
    }
}

async fn write(
    app: &Connection,
    schema: &Schema,
    rng: &mut Rng,
    history: &mut Vec<String>,
    tally: &mut Tally,
) {
    for _ in 0..rng.u8(1..6) {
        let (a, b) = (schema.write(rng), schema.write(rng));
        let sql = match rng.u8(..12) {
            0 => format!("begin; {a}; {}; rollback", schema.ddl(rng)),
            1 => format!("begin; {a}; savepoint s; {b}; rollback to s; commit"),
            2 => format!("begin; set local session_replication_role = replica; {a}; commit"),
            3 => format!("{a}; {b}"),
            4 => schema.maintenance(rng),
            _ => a,
        };
        tally.statements += 1;
        // Broken constraints and pending triggers are part of the game; broken SQL is not.
        if let Err(error) = app.try_run(&sql).await {
            assert!(error.starts_with("23") || error.starts_with("55006"), "{sql}: {error}");
            tally.refused_statements += 1;
            app.run("rollback").await;
        }
        history.push(sql);
    }
}
