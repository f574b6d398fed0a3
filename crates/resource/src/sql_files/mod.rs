//! The project's files of SQL, as any database reads them.

mod names;
mod project;

pub use self::names::{Number, has_direction, is_down, natural};
pub use self::project::{Project, Unusable, has_extension, name};

/// The tables in which migration tools note what they have applied, and when.
pub const LEDGERS: &[&str] = &[
    "SequelizeMeta",
    "__EFMigrationsHistory",
    "__diesel_schema_migrations",
    "__drizzle_migrations",
    "_prisma_migrations",
    "_sqlx_migrations",
    "alembic_version",
    "ar_internal_metadata",
    "atlas_schema_revisions",
    "databasechangelog",
    "databasechangeloglock",
    "django_migrations",
    "flyway_schema_history",
    "goose_db_version",
    "gorp_migrations",
    "knex_migrations",
    "kysely_migration",
    "mikro_orm_migrations",
    "pgmigrations",
    "schema_migrations",
    "seaql_migrations",
];
