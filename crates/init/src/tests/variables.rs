use super::*;

const URL: &str = "postgresql://postgres:postgres@localhost:5432/app";

fn env(requirements: &str, code: &str, example: &str) -> Vec<String> {
    let requirements = format!("fastapi\n{requirements}");
    guess(&[FASTAPI, ("requirements.txt", &requirements), ("s.py", code), (".env.example", example)]).env()
}

#[test]
fn names_that_carry_the_database() {
    let cases = [
        ("SUPABASE_DB_URL", URL),
        ("SQLALCHEMY_DATABASE_URI", URL),
        ("PG_CONNECTION_STRING", URL),
        ("POSTGRES_SERVER", "localhost"),
        ("DB_PORT", "5432"),
        ("RDS_USERNAME", "postgres"),
        ("APP_DB_PASS", "postgres"),
        ("POSTGRES_DB", "app"),
        ("DATABASE_NAME", "app"),
        ("RDS_DB_NAME", "app"),
    ];
    for (name, value) in cases {
        assert_eq!(env("asyncpg", &format!("os.getenv('{name}', 'x')"), ""), [format!("{name}={value}")]);
    }
    for name in [
        "DATABASE_URL",
        "PGHOST",
        "MONGO_DB_URL",
        "DB_POOL_SIZE",
        "IMDB_URL",
        "DB",
        "AUDIT_DATABASE_NAME",
        "MAIL_CLIENT_PORT",
    ] {
        assert_eq!(env("asyncpg", &format!("os.getenv('{name}')"), ""), [""; 0], "{name}");
    }
    assert_eq!(env("asyncpg", "os.getenv('DB') == 'postgres'", ""), ["DB=postgres"]);
}

#[test]
fn the_example_shows_a_database_variable_and_its_address_is_never_used() {
    let found = env("asyncpg", "get('STORE')", "STORE=postgres://u:real@db.example.com/x\nUNUSED=1");
    assert_eq!(found, [format!("STORE={URL}")]);
}

#[test]
fn a_value_has_the_form_of_its_example() {
    assert_eq!(
        env("asyncpg", "getenv('POSTGRES_URL')", "POSTGRES_URL=db:5432"),
        ["POSTGRES_URL=localhost:5432"]
    );
    assert_eq!(env("asyncpg", "getenv('DB_URL')", "DB_URL=sqlite:///a.db"), [format!("DB_URL={URL}")]);
    assert_eq!(
        env("redis", "getenv('BROKER', 'redis://x/2')", "BROKER=redis://x/2"),
        ["BROKER=redis://localhost:6379/2"]
    );
    assert_eq!(env("asyncpg", "getenv('DB_PREFIX', 'postgresql://')", ""), [""; 0]);
    let composed = "class S(BaseSettings):\n    DB_URI: str = f'{USER}@{HOST}'";
    assert_eq!(env("asyncpg", composed, ""), [""; 0]);
}

#[test]
fn sqlalchemy_is_told_its_driver() {
    let read = "os.getenv('DATABASE_URL')\n";
    let with = |driver: &str| [format!("DATABASE_URL=postgresql+{driver}://postgres:postgres@localhost/app")];
    assert_eq!(env("sqlalchemy\npsycopg", read, ""), with("psycopg"));
    assert_eq!(
        env("sqlmodel\nasyncpg\npsycopg2", &format!("{read}create_async_engine(u)"), ""),
        with("asyncpg")
    );
    assert_eq!(env("asyncpg", read, "DATABASE_URL=postgresql+asyncpg://x"), with("asyncpg"));
    assert!(
        env("sqlalchemy\npsycopg", &format!("{read}u.replace(a, 'postgresql+psycopg://')"), "").is_empty()
    );
}

#[test]
fn only_what_the_app_cannot_do_without_is_made_up() {
    let code = "os.environ['NEEDED']\nos.environ.get('OPTIONAL')\nos.environ['SET'] = '1'\napp.config['OWN']\n\
                env.bool('DEBUG')\nenv('GIVEN', default=1)\nif 'GUARDED' in os.environ: os.environ['GUARDED']\n\
                class S(BaseSettings):\n    '''\n    Note: text\n    '''\n    model_config = C(env_prefix='X_')\n\n    \
                admin_email: str\n    level: int = 1\n\nclass T:\n    other: str";
    assert_eq!(
        env("", code, ""),
        ["DEBUG=false", "NEEDED=made-up-for-tests", "X_ADMIN_EMAIL=tester@example.com"]
    );
    assert_eq!(env("openai", "", ""), ["OPENAI_API_KEY=made-up-for-tests"]);
}

#[test]
fn the_example_fills_what_has_no_default() {
    let code = "getenv('A'); getenv('B', 'x'); getenv('DEBUG', 'x'); getenv('TOKEN'); getenv('MAIL_HOST'); getenv('PORT')";
    let example = "A='a \"b\" $c'\nB=b\nDEBUG=True\nTOKEN=your-token\nMAIL_HOST=smtp.example.com\nPORT=1";
    assert_eq!(env("", code, example), ["MAIL_HOST=mail.sandtest.internal", "A=a \"b\" $c", "DEBUG=True"]);
    guess(&[FASTAPI, ("requirements.txt", "fastapi"), (".env.sample", "A=1\noops")])
        .doubts(".env.sample was left out: line 2");
}

#[test]
fn reads_in_other_languages() {
    let names = |files: Files<'_>| {
        let found = guess(&[files, &[("Procfile", "web: ./serve"), ("schema.sql", "")]].concat());
        Vec::from_iter(found.config.env.names()).join(" ")
    };
    let node =
        "const { DB_HOST, JWT_SECRET, APP_SECRET = 'x' } = process.env;\nprocess.env.SESSION_SECRET || 'x'";
    assert_eq!(names(&[("a.js", node)]), "DB_HOST JWT_SECRET");
    let rust = "#[arg(long, env)]\npub hmac_key: String,\n#[arg(env)]\nmaybe: Option<u8>,\nenv::var(\"A\")?; env::var(\"B\").ok()";
    assert_eq!(names(&[("a.rs", rust)]), "A HMAC_KEY");
    let go = "A string `mapstructure:\"DB_SOURCE\"`\nB string `env:\"B,required\"`\nC string `env:\"C\"`";
    assert_eq!(names(&[("a.go", go)]), "DB_SOURCE B");
}
