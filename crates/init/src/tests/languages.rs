use super::*;

#[test]
fn fastapi_in_a_uv_workspace() {
    let found = guess(&[
        ("pyproject.toml", "[tool.uv.workspace]\nmembers = ['backend']"),
        ("uv.lock", ""),
        (".python-version", "3.14.1"),
        ("frontend/package.json", r#"{"devDependencies": {"express": "5"}}"#),
        ("backend/pyproject.toml", "[project]\ndependencies = ['FastAPI[standard]>=1', 'psycopg[binary]']"),
        ("backend/alembic.ini", ""),
        ("backend/db/env.py", "from alembic import context"),
        (
            "backend/app/main.py",
            "api = FastAPI()\n@api.get('/healthz')\n@router.get('/ping')\n@api.get('/{id}')",
        ),
        ("backend/app/settings.py", "url = os.environ['POSTGRES_DSN']\nkey = os.environ['SECRET_KEY']"),
        ("backend/tests/app.py", "app = FastAPI()"),
    ]);
    insta::assert_snapshot!(found.text);
    assert_eq!(found.routes().known, ["/healthz"]);
    assert_eq!(found.routes().documents, ["/openapi.json", "/docs"]);
}

#[test]
fn where_a_python_app_is_made() {
    let factory = "def build(\n    debug=False,\n) -> FastAPI:\n\n    app = FastAPI()\n    return app\n";
    let cases: [(Files<'_>, &str); 5] = [
        (&[("a/__init__.py", "app: FastAPI = fastapi.FastAPI()")], "a:app"),
        (&[("a/web.py", factory)], "a.web:build --factory"),
        (&[("a/web.py", factory), ("asgi.py", "log = other()\napplication = build()")], "asgi:application"),
        (&[("src/a/main.py", "app = FastAPI()"), ("b.py", "# app = FastAPI()")], "a.main:app"),
        (&[("src/main.py", "from src import db\napp = FastAPI()")], "src.main:app"),
    ];
    for (files, address) in cases {
        let found = guess(&[files, &[("requirements.txt", "fastapi")]].concat());
        assert_eq!(found.start(), format!("uvicorn {address} --port $PORT"));
        assert_eq!(found.env() == ["PYTHONPATH=src"], address == "a.main:app");
    }
    let nested = guess(&[
        ("requirements.txt", "fastapi"),
        ("src/py/a/__init__.py", ""),
        ("src/py/a/main.py", "from a import db\napp = FastAPI()"),
    ]);
    assert_eq!(nested.start(), "uvicorn a.main:app --port $PORT");
    assert_eq!(nested.env(), ["PYTHONPATH=src/py"]);
    guess(&[("requirements.txt", "fastapi")]).doubts("no way to start the app");
}

#[test]
fn python_package_managers() {
    let poetry = "[tool.poetry.dependencies]\npython = '^3.8'\nFlask = '*'";
    let project = "[project]\nrequires-python = '>=3.13'\ndependencies = ['flask']";
    let cases: [(Files<'_>, &str, &str); 6] = [
        (&[("pyproject.toml", project), ("uv.lock", "")], "3.13", "uv sync --frozen"),
        (&[("pyproject.toml", project), ("runtime.txt", "python-3.14.2")], "3.14", "uv sync"),
        (
            &[("pyproject.toml", poetry)],
            "3.10",
            "uv venv && VIRTUAL_ENV=$PWD/.venv uvx poetry install --no-root && uv pip install 'setuptools<81'",
        ),
        (&[("pyproject.toml", &poetry.replace('^', "~")), ("uv.lock", "")], "3.8", "uv sync --frozen"),
        (&[("requirements.txt", "flask")], "3.12", "uv venv && uv pip install -r requirements.txt"),
        (
            &[("requirements.txt", "fastapi\npsycopg"), ("Dockerfile", "FROM python:3.9-slim")],
            "3.9",
            "uv venv && uv pip install -r requirements.txt && uv pip install 'setuptools<81' uvicorn 'psycopg[binary]'",
        ),
    ];
    for (files, version, install) in cases {
        let found = guess(files);
        assert_eq!(found.config.sandbox.packages[0], format!("python={version}"));
        assert_eq!(found.setup(), [install]);
    }
}

#[test]
fn included_requirements_count() {
    let found =
        guess(&[("requirements.txt", "-r more/a.txt"), ("more/a.txt", "-r ../requirements.txt\nflask")]);
    assert_eq!(found.draft.framework.unwrap().value, "Flask");
}

#[test]
fn pipenv_setuptools_and_litestar() {
    let pipenv = guess(&[("Pipfile", "[packages]\nflask = '*'\n[requires]\npython_version = \"3.13\"")]);
    assert_eq!(pipenv.setup(), ["uv venv && VIRTUAL_ENV=$PWD/.venv uvx pipenv install"]);
    assert_eq!(pipenv.config.sandbox.packages[0], "python=3.13");
    let setup = ("setup.py", "setup(\n install_requires=[\n 'litestar[standard]>=2', 'asyncpg',\n ],\n)");
    let found = guess(&[setup, ("shop/asgi.py", "def create_app():\n    return Litestar()")]);
    assert_eq!(found.setup(), ["uv venv && uv pip install -e ."]);
    assert_eq!(found.start(), "uvicorn shop.asgi:create_app --factory --port $PORT");
    assert_eq!(found.resources(), ["postgres"]);
}

#[test]
fn a_member_of_a_uv_workspace_has_the_drivers_of_the_members_that_it_needs() {
    let found = guess(&[
        ("uv.lock", ""),
        ("api/pyproject.toml", "[project]\ndependencies = ['fastapi', 'shop_db']"),
        ("api/main.py", FASTAPI.1),
        ("db/pyproject.toml", "[project]\nname = 'shop-db'\ndependencies = ['asyncpg']"),
        ("db/db.py", "os.environ['SHOP_DB_URL']"),
    ]);
    found.has("SHOP_DB_URL = \"${DATABASE_URL}\"");
}

#[test]
fn the_offered_suite_is_valid_once_it_is_uncommented() {
    let files = [
        FASTAPI,
        ("requirements.txt", "fastapi"),
        ("requirements-dev.txt", "pytest"),
        ("tests/test_a.py", ""),
    ];
    let found = guess(&files);
    assert!(found.config.suites.is_empty());
    let (before, offer) = found.text.split_once("on a fresh stack.\n").unwrap();
    let text = format!("{before}\n{}", offer.replace("# ", ""));
    let config = Loader::new("/p", |_| Ok(text.as_bytes())).config(Path::new("sandtest.toml")).unwrap();
    assert_eq!(script(&config.suites["pytest"].run), "python -m pytest --junitxml /tmp/pytest.xml");
    assert_eq!(script(&config.setup[1].run), "uv pip install -r requirements-dev.txt");
}

#[test]
fn flask_with_its_own_migrations() {
    let found = guess(&[
        ("requirements.txt", "Flask\nFlask_Migrate\npsycopg2-binary"),
        (
            "shop/__init__.py",
            "def create_app():\n    app = Flask(__name__)\n    @app.route('/ping')\n    @app.route('/x', methods=['POST'])",
        ),
        ("migrations/env.py", "import alembic"),
    ]);
    assert_eq!(found.start(), "flask run --port $PORT --no-reload");
    assert_eq!(
        (found.migrations().as_str(), found.env()),
        ("flask db upgrade", vec!["FLASK_APP=shop:create_app".into()])
    );
    assert_eq!(found.routes().known, ["/ping"]);
}

#[test]
fn django_without_postgres_migrates_as_it_starts() {
    let urls = "urlpatterns = [\n path('admin/', admin.site.urls), path('v1/', include('a')),\n path('up', views.up),\n \
                path('schema/', SpectacularAPIView.as_view()),\n]\nif DEBUG:\n urlpatterns += [path('debug', x)]";
    let found = guess(&[
        ("requirements.txt", "#psycopg"),
        ("manage.py", "import django"),
        ("site/settings.py", "ROOT_URLCONF = 'site.urls'\nSTORAGE = 'x.ManifestStaticFilesStorage'"),
        ("site/urls.py", urls),
    ]);
    assert_eq!(
        found.start(),
        "python manage.py migrate --noinput && python manage.py runserver $PORT --noreload"
    );
    assert_eq!(
        (found.routes().known.concat(), found.routes().documents.concat()),
        ("/up".into(), "/schema/".into())
    );
    assert!(found.config.postgres.is_none());
    assert_eq!(found.setup()[1], "python manage.py collectstatic --noinput");
    found.doubts("`sql` steps and traces cannot see");
}

#[test]
fn axum_with_checked_queries() {
    let manifest =
        "[package]\nname = 'shop'\n[dependencies]\naxum = '0.8'\nsqlx = { features = ['postgres'] }";
    let main = r#"Router::new().route("/health", get(up)).route("/a", post(a));
                  TcpListener::bind("0.0.0.0:8081"); env::var("DATABASE_URL")?; sqlx::query!("")"#;
    let files =
        [("Cargo.toml", manifest), ("Cargo.lock", ""), ("src/main.rs", main), ("migrations/1_a.sql", "")];
    insta::assert_snapshot!(guess(&files).text);

    let offline = guess(&[&files[..], &[(".sqlx/query-1.json", "")]].concat());
    assert_eq!(offline.setup(), ["cargo build --locked --bin shop --target-dir target"]);
    assert_eq!(offline.env(), ["SQLX_OFFLINE=true"]);
}

#[test]
fn go_with_several_programs() {
    let module = "module m\ngo 1.24.2\nrequire (\n\tgithub.com/lib/pq v1.1.0\n\tgithub.com/go-chi/chi/v5 v5.0.0\n\
                  \tgithub.com/redis/go-redis/v9 v9.0.0 // indirect\n)";
    let server =
        "func main() {\n r.Get(\"/readyz\", up)\n os.Getenv(\"DB_DSN\")\n http.ListenAndServe(\":4000\", r)";
    let found = guess(&[
        ("go.mod", module),
        ("cmd/admin/main.go", "func main() {}"),
        ("cmd/api/main.go", server),
        ("db/migration/1_a.up.sql", ""),
    ]);
    insta::assert_snapshot!(found.text);
}

#[test]
fn a_procfile_has_the_last_word() {
    let procfile =
        "web: gunicorn -b :9000 main:app\nrelease: ./migrate up\nworker: rq worker\npostgres: ./tail";
    let found = guess(&[FASTAPI, ("requirements.txt", "fastapi\nasyncpg"), ("Procfile", procfile)]);
    assert_eq!((found.start(), found.port()), ("gunicorn -b :9000 main:app".into(), 9000));
    assert_eq!(found.migrations(), "./migrate up");
    assert_eq!(Vec::from_iter(found.config.services.keys()), ["web", "worker", "postgres-process"]);

    let alone = guess(&[("Procfile", "web: ./serve --port $PORT")]);
    assert_eq!((alone.start(), alone.port(), alone.setup().len()), ("./serve --port $PORT".into(), 8080, 0));
}

#[test]
fn of_several_apps_the_one_with_a_database_wins() {
    let found = guess(&[
        ("package.json", r#"{"dependencies": {"express": "5"}}"#),
        ("api/requirements.txt", "fastapi\nasyncpg"),
        ("api/main.py", FASTAPI.1),
    ]);
    assert_eq!(found.config.services["web"].cwd, Path::new("/p/api"));
    found.doubts("an app in Express was left out");
}

#[test]
fn broken_manifests_and_empty_folders_are_no_app() {
    let broken =
        [("package.json", "{"), ("pyproject.toml", "["), ("Cargo.toml", "dependencies = 1"), ("go.mod", "")];
    for files in [&broken[..], &[]] {
        let found = guess(files);
        assert!(found.evidence.is_none() && found.draft.servers.is_empty());
    }
}
