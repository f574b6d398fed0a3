//! After any edits, a warm run has the verdicts of a cold one.

use std::collections::HashSet;
use std::fs;

use serde_json::json;

use super::Shop;
use crate::support::Tester;

/// `PROPTEST_CASES` replaces this.
const ROUNDS: u64 = 6;
const EDITS_PER_ROUND: usize = 3;

/// A change to the project. Its argument is a number that no earlier edit has had.
pub(super) type Edit = fn(&mut Shop, u64);

/// Edits that change what a library sees as it is imported, or whether it is. Each undoes itself when repeated.
pub(super) const OF_IMPORTS: [(&str, Edit); 7] = [
    ("a submodule's import", |shop, _| shop.toggle_line("app.py", "import shop.extra")),
    ("an import for its effect", |shop, _| shop.toggle_line("app.py", "import discount")),
    ("a module with a library's name", |shop, _| shop.toggle_file("tax.py", "RATE = SLEEP = 'own'")),
    ("a module that a library looks for", |shop, _| shop.toggle_file("shop_plugin.py", "")),
    ("a file that a library reads", |shop, _| shop.toggle_file("shop.cfg", "read")),
    ("a variable that the app sets", |shop, _| shop.toggle_setting("os.environ['SHOP_MODE'] = 'set'")),
    ("a patch", |shop, _| shop.toggle_setting("time.sleep = print")),
];

const OTHERS: [(&str, Edit); 11] = [
    ("code", |shop, number| shop.project.write("pricing.py", format!("VALUE = {}", number % 2))),
    ("a module that the app needs", |shop, _| shop.toggle_file("pricing.py", "VALUE = 1")),
    ("a file that git ignores", |shop, number| shop.project.write("dist/bundle", number.to_string())),
    ("the lock file", |shop, number| shop.project.write("lock.txt", number.to_string())),
    ("`env_file`", |shop, number| shop.project.write("api.env", format!("FROM_FILE={number}"))),
    ("`env`", |shop, _| shop.project.edit("sandtest.toml", "FROM_CONFIG = \"", "FROM_CONFIG = \"1")),
    ("a variable of the host", |shop, number| shop.region = format!("region {number}")),
    ("a migration", |shop, _| shop.toggle_file("migrations/1_tax.sql", "alter table items add tax int")),
    ("the seed", |shop, number| {
        shop.project.write("seed.sql", format!("insert into items values ({})", number % 2))
    }),
    ("a test", |shop, number| shop.write_sql_tests(number % 2)),
    ("a file of tests", |shop, _| {
        shop.toggle_file("tests/new.sandtest.yaml", "tests: [{ name: new, steps: [run: ls] }]")
    }),
];

impl Shop {
    fn toggle_file(&self, name: &str, contents: &str) {
        if fs::remove_file(self.project.path().join(name)).is_err() {
            self.project.write(name, contents);
        }
    }

    fn toggle_line(&self, name: &str, line: &str) {
        let (on, off) = (format!("\n{line}\n"), format!("\n# {line}\n"));
        let (from, to) = if self.project.read(name).contains(&on) { (on, off) } else { (off, on) };
        self.project.edit(name, &from, &to);
    }

    fn toggle_setting(&self, statement: &str) {
        let (text, line) = (self.project.read("settings.py"), format!("import os, time; {statement}\n"));
        self.project
            .write("settings.py", if text.contains(&line) { text.replace(&line, "") } else { text + &line });
    }

    fn write_sql_tests(&self, price: u64) {
        let price = json!({ "sql": "select price from items", "expect": { "rows": [{ "price": price }] } });
        let tests = json!([{ "name": "seed", "steps": [price] }, { "name": "schema", "steps": [{ "sql": "select tax from items" }] }]);
        self.project.write("tests/a.sandtest.yaml", json!({ "tests": tests }).to_string());
    }

    fn with_database(preload: bool) -> Self {
        let shop = Self::new(Tester::Caller, preload);
        let postgres = "[postgres]\nmigrations = 'migrations'\nseed = 'seed.sql'\n\n[[setup]]";
        shop.project.edit("sandtest.toml", "[[setup]]", postgres);
        shop.write_sql_tests(1);
        shop
    }
}

#[test]
fn random_edits_leave_warm_and_cold_verdicts_equal() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("PROPTEST_RNG_SEED", 1));
    let mut shops = [false, false, true].map(Shop::with_database);
    let (mut deck, mut history, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for round in 0..=setting("PROPTEST_CASES", ROUNDS) {
        // Only a stack's first test can get the waiting stack, so the order varies too.
        let order = format!("--shuffle={}", random.u16(..));
        let [cold, warm, preloaded] = &shops;
        let expected = cold.test(&[]).verdicts();
        for (shop, mode) in [(warm, "warm"), (preloaded, "warm and preloaded")] {
            let results = shop.test(&["--warm", &order]);
            assert_eq!(
                results.verdicts(),
                expected,
                "{mode}, after {history:#?}\n{}",
                results.outcome.stderr
            );
        }
        // An app that does not start would hide every later edit.
        if expected["run"] == "broken" {
            shops.iter().for_each(|shop| shop.project.write("pricing.py", "VALUE = 1"));
        }
        seen.insert(expected.to_string());

        let (mut names, number) = (Vec::new(), round + 2);
        for _ in 0..random.usize(1..=EDITS_PER_ROUND) {
            if deck.is_empty() {
                deck.extend(OF_IMPORTS.into_iter().chain(OTHERS));
                random.shuffle(&mut deck);
            }
            let (name, edit) = deck.pop().unwrap();
            shops.iter_mut().for_each(|shop| edit(shop, number));
            names.push(name);
        }
        history.push(names.join(", "));
    }
    assert!(2 * seen.len() > history.len(), "most edits changed nothing: {history:#?}");
}
