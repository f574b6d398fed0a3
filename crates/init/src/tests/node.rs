use super::*;

#[test]
fn nestjs_with_pnpm() {
    let manifest = r#"{
        "engines": { "node": ">=24" },
        "scripts": { "build": "nest build", "start": "nest start", "start:prod": "node dist/main", "migration:run": "x" },
        "dependencies": { "@nestjs/core": "11", "express": "5", "pg": "8", "ioredis": "5" },
        "devDependencies": { "typescript": "5" }
    }"#;
    let found = guess(&[
        ("package.json", manifest),
        ("pnpm-lock.yaml", ""),
        ("src/main.ts", "app.setGlobalPrefix('api');\nSwaggerModule.setup('docs', app);\napp.listen(4000)"),
        (
            "src/cats.ts",
            "@Controller('cats')\n@Get()\n@Get(':id')\n config.get<string>('DB_HOST'); process.env.REDIS_HOST",
        ),
    ]);
    insta::assert_snapshot!(found.text);
    assert_eq!(
        (found.routes().known.concat(), found.routes().documents.concat()),
        ("/api/cats".into(), "/docs-json".into())
    );
}

#[test]
fn node_package_managers() {
    let express = ("package.json", r#"{"dependencies": {"express": "5"}}"#);
    let declared = ("package.json", r#"{"packageManager": "pnpm@10", "dependencies": {"express": "5"}}"#);
    let cases: [(Files<'_>, &str, &str); 5] = [
        (&[express], "nodejs=22", "npm install"),
        (&[express, ("package-lock.json", ""), (".nvmrc", "v20.1\n")], "nodejs=20", "npm ci"),
        (
            &[
                express,
                ("../pnpm-lock.yaml", ""),
                ("../pnpm-workspace.yaml", "packages: []"),
                (".nvmrc", "lts/*"),
            ],
            "nodejs=22",
            "npm install --global pnpm@9 && pnpm install --frozen-lockfile",
        ),
        (&[declared, ("package-lock.json", "")], "nodejs=22", "npm install --global pnpm@10 && pnpm install"),
        (
            &[express, ("yarn.lock", "# yarn lockfile v1")],
            "nodejs=22",
            "npm install --global yarn@1 && yarn install --frozen-lockfile",
        ),
    ];
    for (files, packages, install) in cases {
        let found = guess(&[files, &[("my app.js", "app.listen(process.env.PORT || 5005)")]].concat());
        assert_eq!(
            (found.config.sandbox.packages.join(" "), found.setup()),
            (packages.into(), vec![install.into()])
        );
        assert_eq!((found.start(), found.port()), ("node './my app.js'".into(), 5005));
    }
}

#[test]
fn a_start_script_is_enough_unless_it_serves_a_front_end() {
    let with = |start: &str| guess(&[("package.json", &format!(r#"{{"scripts": {{"start": "{start}"}}}}"#))]);
    assert_eq!(with("node server.js").start(), "npm run start");
    assert!(with("vite").evidence.is_none());
}

#[test]
fn a_supervisor_and_a_build_are_taken_out_of_the_start() {
    let with = |start: &str| {
        let manifest = format!(
            r#"{{"scripts": {{"start": "{start}", "css": "sass"}}, "dependencies": {{"koa": "3"}}}}"#
        );
        guess(&[("package.json", &manifest), ("src/a.js", "")])
    };
    assert_eq!(with("pm2 start ./src/a.js").start(), "node ./src/a.js");
    let built = with("npm run css && node src/a.js");
    assert_eq!((built.setup()[1].as_str(), built.start().as_str()), ("npm run css", "node src/a.js"));
}

#[test]
fn hono_on_bun_and_next() {
    let manifest = r#"{"scripts": {"dev": "bun run --hot src/index.ts"}, "dependencies": {"hono": "4"}}"#;
    let bun = guess(&[("package.json", manifest), ("bun.lock", "")]);
    assert_eq!(
        (bun.setup(), bun.start()),
        (vec!["bun install --frozen-lockfile".into()], "bun run dev".into())
    );
    assert_eq!(bun.config.sandbox.packages, ["nodejs=22", "bun"]);

    let manifest =
        r#"{"scripts": {"build": "next build", "start": "next start"}, "dependencies": {"next": "16"}}"#;
    let routes = [
        ("src/app/(v1)/api/health/route.ts", ""),
        ("pages/api/users/index.js", ""),
        ("app/[id]/route.ts", ""),
    ];
    let next = guess(&[&routes[..], &[("package.json", manifest)]].concat());
    assert_eq!(next.setup(), ["npm install", "npm run build"]);
    assert_eq!(next.routes().known, ["/api/users", "/api/health"]);
}

#[test]
fn a_workspace_installs_at_its_top_and_builds_each_package_before_those_that_need_it() {
    let package = |name: &str, needs: &str| {
        format!(
            r#"{{"name": "{name}", "scripts": {{"build": "tsc", "start": "node ."}}, "dependencies": {{{needs}}}}}"#
        )
    };
    let found = guess(&[
        ("package.json", r#"{"workspaces": ["apps/*", "packages/*"]}"#),
        ("package-lock.json", ""),
        ("apps/api/package.json", &package("api", r#""hono": "4", "db": "*""#)),
        ("packages/db/package.json", &package("db", r#""util": "*", "pg": "8""#)),
        ("packages/db/drizzle.config.ts", "{ dialect: 'postgresql', out: './sql' }"),
        ("packages/db/sql/0000_a.sql", ""),
        ("packages/util/package.json", &package("util", r#""db": "*""#)),
        ("packages/unused/package.json", &package("unused", "")),
    ]);
    let folders = found.config.setup.iter().map(|step| step.cwd.to_str().unwrap());
    assert_eq!(Vec::from_iter(folders), ["/p", "/p/packages/util", "/p/packages/db"]);
    assert_eq!((found.setup()[0].as_str(), found.migrations().as_str()), ("npm ci", "packages/db/sql"));
}

#[test]
fn an_orms_own_configuration_chooses_the_database_and_its_migrations() {
    let schema = |provider: &str| format!("datasource db {{\n provider = \"{provider}\"\n}}");
    let (mysql, postgres) = (schema("mysql"), schema("postgresql"));
    let moved = ("prisma.config.ts", "{ migrations: { path: 'db/steps' } }");
    let cases: [(&str, Files<'_>, &[&str], &str); 6] = [
        ("pg", &[("drizzle.config.ts", "dialect: 'sqlite'"), ("drizzle/0_a.sql", "")], &[], ""),
        (
            "x",
            &[("migrations/meta/_journal.json", r#"{"dialect": "sqlite"}"#), ("migrations/0_a.sql", "")],
            &[],
            "",
        ),
        ("x", &[("drizzle.config.ts", "dialect: \"mysql\"")], &["mysql"], "npx drizzle-kit push --force"),
        ("x", &[("prisma/schema.prisma", &mysql)], &["mysql"], "npx prisma db push"),
        (
            "x",
            &[("prisma/schema.prisma", &postgres), moved, ("db/steps/1/migration.sql", "")],
            &["postgres"],
            "db/steps",
        ),
        (
            "@prisma/orm-postgres",
            &[moved, ("migrations/app/1/migration.ts", "")],
            &["postgres"],
            "npx prisma db migrate",
        ),
    ];
    for (dependency, files, resources, migrations) in cases {
        let manifest = format!(r#"{{"dependencies": {{"hono": "4", "prisma": "*", "{dependency}": "*"}}}}"#);
        let found = guess(&[files, &[("package.json", &manifest)]].concat());
        assert_eq!((found.resources().as_slice(), found.migrations().as_str()), (resources, migrations));
        assert_eq!(found.text.contains("contract emit"), dependency.contains("orm-"));
    }
}
