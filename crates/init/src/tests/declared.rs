//! What a project says in Compose files, CI, a Dockerfile and the like.

use super::*;

const COMPOSE: &str = "
x-env: &env
  QUEUE: amqp://user:pw@broker
  GREETING: ${GREETING:-hi}
  FROM_HOST: ${FROM_HOST}
services:
  api:
    build: .
    environment: { <<: *env, DB_URL: 'mysql+pymysql://u:p@db/shop', S3_BUCKET: photos }
    ports: ['80:${PORT:-8100}']
    depends_on: { db: {}, broker: {}, search: {}, mail: {}, files: {} }
    healthcheck: { test: [CMD, curl, -f, 'http://localhost:8100/alive'] }
  jobs: { build: ., command: celery -A shop worker }
  db: { image: 'mariadb:11' }
  broker: { image: 'rabbitmq:4-management' }
  files: { image: quay.io/minio/minio }
  search: { image: 'getmeili/meilisearch:v1', command: meilisearch --no-analytics, expose: [7700], environment: ['A=$${B}'] }
  mail: { image: axllent/mailpit }
  dashboard: { image: grafana/grafana }
  cache: { image: redis, profiles: [extra] }
";

#[test]
fn a_compose_file_is_carried_over() {
    let found = guess(&[
        ("main.py", "app = FastAPI()\nread('QUEUE', 'GREETING', 'FROM_HOST', 'DB_URL', 'S3_BUCKET')"),
        ("requirements.txt", "fastapi\npymysql\npsycopg2-binary"),
        ("Dockerfile", "FROM python:3.13"),
        ("compose.yaml", COMPOSE),
        ("compose.prod.yaml", "services: { db: { image: postgres } }"),
    ]);
    assert_eq!(found.draft.doubts, [""; 0]);
    insta::assert_snapshot!(found.text);
}

#[test]
fn a_dockerfile_gives_the_version_libraries_command_port_and_health_check() {
    let dockerfile = "ARG V=3.11\nFROM python:${V}-slim AS base\nRUN apt-get update && \\\n apt-get install -y libmagic1 vim\n\
                      WORKDIR /srv\nEXPOSE 5432 8123/tcp\nHEALTHCHECK --retries=3 CMD curl -f http://localhost:$PORT/live || exit 1\n\
                      ENTRYPOINT [\"/entry.sh\"]\nCMD [\"python\", \"/srv/server.py\"]\n";
    let found = guess(&[("requirements.txt", "aiohttp"), ("Dockerfile", dockerfile)]);
    assert_eq!(found.config.sandbox.packages, ["python=3.11", "uv", "libmagic"]);
    found.has("run = \"python ./server.py\"\nport = 8123\nready = \"/live\"");
}

#[test]
fn a_containers_command_comes_first_only_if_it_suits_a_checkout() {
    for (command, is_first) in
        [("uvicorn main:other --port 81", true), ("uvicorn a:b --reload", false), ("./run.sh", false)]
    {
        let found = guess(&[
            FASTAPI,
            ("requirements.txt", "fastapi"),
            ("Dockerfile", &format!("FROM python\nCMD {command}")),
        ]);
        assert_eq!(found.start() == command, is_first, "{command}");
        assert_eq!(found.draft.alternatives.starts.len(), 1);
    }
}

#[test]
fn ci_gives_services_and_variables_but_only_from_jobs_that_test() {
    let github = "on: push\njobs:\n  test:\n    services: { store: { image: 'mongo:${{ matrix.v }}' } }\n    \
                  steps: [{ run: pip install . && pytest, env: { A: 1, B: '${{ secrets.B }}' } }]\n  \
                  deploy: { env: { C: real }, steps: [{ run: python deploy.py }] }";
    let gitlab = "test: { services: [{ name: mongo, alias: store }], variables: { A: 1 }, script: [pip install ., pytest] }";
    for file in [(".github/workflows/ci.yml", github), (".gitlab-ci.yml", gitlab)] {
        let found = guess(&[file, ("main.py", "app = FastAPI(); A, B, C"), ("requirements.txt", "fastapi")]);
        assert_eq!(found.env(), ["A=1"]);
        found.has("[mongodb]\nhosts = [\"store\"]");
    }
}

#[test]
fn a_devcontainer_and_a_makefile() {
    let devcontainer = r#"{ // a comment
        "image": "mcr.microsoft.com/devcontainers/python:1-3.13", "forwardPorts": [8200], "containerEnv": { "A": "a" },
        "postCreateCommand": { "libraries": "sudo apt install ffmpeg" },
    }"#;
    let found = guess(&[
        ("requirements.txt", "fastapi\nasyncpg"),
        ("a.py", "getenv('A')"),
        (".devcontainer/devcontainer.json", devcontainer),
        ("Makefile", "up:\n\tdocker compose up\nrun: build\n\t@python a.py\nmigrate:\n\tyoyo migrate\n"),
    ]);
    assert_eq!(found.config.sandbox.packages, ["python=3.13", "uv", "ffmpeg"]);
    assert_eq!((found.start(), found.port(), found.env()), ("python a.py".into(), 8200, vec!["A=a".into()]));
    assert_eq!(found.migrations(), "yoyo migrate");
}

#[test]
fn another_apps_database_and_variables_are_left_to_it() {
    let compose = "services:\n  front: { build: web, environment: [A=front] }\n  api: { build: api, environment: [A=api] }\n  \
                   pg: { image: postgres }\n  mongo: { image: mongo }";
    let found = guess(&[
        ("docker-compose.yml", compose),
        ("web/package.json", r#"{"dependencies": {"next": "16"}}"#),
        ("api/package.json", r#"{"dependencies": {"express": "5", "mongoose": "8"}}"#),
        ("api/a.js", "app.listen(process.env.A)"),
    ]);
    assert_eq!((found.resources(), found.env()), (vec!["mongodb"], vec!["A=api".into()]));
}

#[test]
fn a_file_that_cannot_be_parsed_is_named() {
    for file in [("compose.yml", "a: ["), ("Dockerfile", "RUN python"), (".devcontainer.json", "{")] {
        guess(&[FASTAPI, ("requirements.txt", "fastapi"), file])
            .doubts(&format!("could not read {}", file.0));
    }
}
