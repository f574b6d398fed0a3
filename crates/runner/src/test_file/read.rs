//! Reading a whole test file: its includes, variables and tests.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use sandtest_spec::config::Reset;
use sandtest_spec::limits::{self, Size};
use sandtest_spec::read::{LoadContext, Names, Node, PatternBudget, Result, Scope, parse_name};
use sandtest_spec::{Config, Diagnostics, Invalid, Loader, Spanned, StubTemplate, Variables, stub};

use super::steps::Flows;
use super::{Row, Test, TestFile, keys};
use crate::step::Defaults;

pub(super) fn read_file(
    loader: &Loader<'_>,
    root: &Node,
    config: &Config,
    stack_stubs: &[String],
) -> Result<TestFile, Diagnostics> {
    let path = root.span.path().map(PathBuf::from).unwrap_or_default();
    let mut includes =
        Includes { loader, chain: vec![path.clone()], seen: HashSet::new(), roots: Vec::new() };
    includes.add(root)?;
    let sections = |key: &'static str| includes.roots.iter().filter_map(move |root| root.get(key));
    let tests =
        root.get("tests").map(|list| non_empty(list, "a file needs at least one test")).transpose()?;
    let setup = sections("setup").map(Node::list).collect::<Result<Vec<_>>>()?.concat();
    let reset = root.get("reset").map(|node| node.choice("mode", Reset::NAMES)).transpose()?;

    let mut reader = Reader {
        defaults: Defaults::read(config, sections("defaults"))?,
        flows: Flows::read(sections("flows"))?,
        steps_read: Cell::default(),
        values: Variables::new(),
        stack_names: config.test_variable_names(),
        allows_unknown_names: tests.is_none(),
        files: RefCell::default(),
        patterns: PatternBudget::of(limits::FILE_PATTERN_MIB),
        errors: RefCell::default(),
    };
    let mut known = KnownNames {
        pending: reader.stack_names.clone(),
        stubs: stack_stubs.iter().cloned().collect(),
        ..KnownNames::default()
    };
    let vars = reader.vars(sections("vars"), &mut known)?;
    let tests = tests.unwrap_or_default();
    let stubs: Vec<_> = sections("stubs").rev().flat_map(|list| reader.stubs(list, &mut known)).collect();

    let all_steps = || setup.iter().chain(tests.iter().flat_map(steps_of));
    known.captured = reader.flows.captured_by(all_steps()).into();
    reader.keep(reader.defaults.check(&reader.scope(&known)));
    let mut after_setup = known.clone();
    let setup = reader.steps(&setup, &mut after_setup, &[]);
    let tests = reader.tests(tests, &known, &after_setup);

    reader.check_unused_flows(&known);

    let mut errors = reader.errors.take();
    for file in reader.files.take() {
        errors.keep(loader.check_readable(&file, &file.span));
    }
    let name = root.span.file().unwrap_or_default().to_owned();
    errors.or_ok(TestFile {
        path,
        name,
        includes: includes.seen.into_iter().collect(),
        reset: reset.unwrap_or(config.tests.reset),
        quiet: config.tests.quiet,
        unstubbed: config.tests.unstubbed,
        stubs,
        setup,
        tests,
        vars,
    })
}

/// Gathers a file and what it includes, included files first and each once.
struct Includes<'a> {
    loader: &'a Loader<'a>,
    /// The files that are being read, outermost first.
    chain: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    roots: Vec<Node>,
}

impl Includes<'_> {
    fn add(&mut self, root: &Node) -> Result<()> {
        if root.is_null() || root.entries().is_ok_and(<[_]>::is_empty) {
            return Err(root
                .error("the file is empty")
                .help("a test file has a list of `tests`, each with a `name` and `steps`"));
        }
        for node in root.table(keys::FILE)?.get("include").map(Node::one_or_more).unwrap_or_default() {
            let path = node.path()?;
            if self.chain.contains(&path) {
                return Err(node.error("this makes a file include itself"));
            } else if !self.seen.insert(path.clone()) {
                continue;
            } else if self.seen.len() > limits::INCLUDES {
                return Err(node.error(format!("more than {} files are included", limits::INCLUDES)));
            }
            let included = self.loader.yaml(&path, &node.span)?;
            if let (Some(reset), None) = (included.get("reset"), included.get("tests")) {
                return Err(reset
                    .error("`reset` is not included")
                    .help("move it to the file that has the tests"));
            }
            self.chain.push(path);
            self.add(&included)?;
            self.chain.pop();
        }
        self.roots.push(root.clone());
        Ok(())
    }
}

/// The names that a step may use, given the steps before it.
#[derive(Clone, Default)]
pub(super) struct KnownNames {
    /// Variables whose values come later.
    pub pending: Names,
    /// Those variables of the test's row and of the current flow whose values are known already.
    pub row: Rc<Variables>,
    pub parameters: Rc<Variables>,
    /// Variables that this step or a later one captures. For `setup`, that is any step of the file.
    pub captured: Rc<Names>,
    pub stubs: Names,
    pub streams: Names,
}

pub(super) struct Reader<'a> {
    pub defaults: Arc<Defaults>,
    pub flows: Flows<'a>,
    /// Those `vars` whose values are known already.
    pub values: Variables,
    pub stack_names: Names,
    /// Whether unknown names are allowed. A file with no tests exists to be included, and may use names that
    /// its includer defines.
    pub allows_unknown_names: bool,
    files: RefCell<Vec<Spanned<PathBuf>>>,
    patterns: PatternBudget,
    pub errors: RefCell<Diagnostics>,
    /// How many steps have been read, counting each row and each use of a flow.
    pub steps_read: Cell<usize>,
}

impl Reader<'_> {
    pub fn scope<'a>(
        &'a self,
        KnownNames { pending, captured, row, parameters, .. }: &'a KnownNames,
    ) -> Scope<'a> {
        let context = LoadContext {
            pending,
            captured,
            allows_unknown_names: self.allows_unknown_names,
            files: &self.files,
            patterns: &self.patterns,
        };
        Scope::at_load_time(&self.values, context).with(row).with(parameters)
    }

    pub fn keep<T>(&self, result: Result<T>) -> Option<T> {
        self.errors.borrow_mut().keep(result)
    }

    fn vars<'a>(
        &mut self,
        tables: impl Iterator<Item = &'a Node>,
        known: &mut KnownNames,
    ) -> Result<Vec<(String, Node)>> {
        let (mut vars, mut copied) = (Vec::new(), Size::default());
        for entry in tables.map(Node::entries).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let name = entry.key_node().parse(parse_name)?;
            let scope = self.scope(known);
            if let Some(value) = self.keep(scope.variable(&entry.value, &mut copied))
                && !scope.is_unresolved(&entry.value)
            {
                known.pending.remove(&name);
                self.values.insert(name.clone(), value);
            } else {
                known.pending.insert(name.clone());
            }
            vars.push((name, entry.value.clone()));
        }
        Ok(vars)
    }

    fn stubs(&self, list: &Node, known: &mut KnownNames) -> Vec<StubTemplate> {
        let stubs = stub::read_list(&self.scope(known), list, &mut self.errors.borrow_mut());
        known.stubs.extend(stubs.iter().map(|stub| stub.name.clone()));
        stubs
    }

    fn tests(&self, nodes: &[Node], before_setup: &KnownNames, after_setup: &KnownNames) -> Vec<Test> {
        let tests: Vec<_> = nodes
            .iter()
            .filter_map(|node| self.keep(self.rows(node, before_setup, after_setup)))
            .flatten()
            .collect();
        let mut lines = HashMap::new();
        for test @ Test { name, span, row, .. } in &tests {
            if let Some(line) = lines.insert(name, if row.is_some() { test.line() } else { span.line() }) {
                let mut error = Invalid::new(format!("the test on line {line} has the same name")).at(span);
                row.iter().for_each(|row| row.locate(&mut error));
                self.errors.borrow_mut().0.push(error);
            }
        }
        tests
    }

    /// The test at `node`, or one for each row of its `each`.
    fn rows(&self, node: &Node, before_setup: &KnownNames, after_setup: &KnownNames) -> Result<Vec<Test>> {
        let Some(each) = node.table(keys::TEST)?.get("each") else {
            return Ok(vec![self.test(node, before_setup, after_setup)?]);
        };
        let rows = non_empty(each, "`each` needs at least one row")?;
        let table = rows[0].span.line()..=each.span.last_line();
        let test = |(row, number): (&Node, usize)| {
            let (mut known, mut values) = ([before_setup.clone(), after_setup.clone()], Variables::new());
            let (entries, scope) = (row.entries()?, self.scope(before_setup));
            for entry in entries {
                let (name, value) = (entry.key_node().parse(parse_name)?, scope.json(&entry.value)?);
                if scope.is_unresolved(&entry.value) {
                    known.iter_mut().for_each(|known| known.pending.extend([name.clone()]));
                } else {
                    values.insert(name, value);
                }
            }
            known.iter_mut().for_each(|known| known.row = values.clone().into());
            let (row, earlier) =
                (Row { node: row.clone(), table: table.clone() }, self.errors.borrow().0.len());
            let test = self.keep(self.test(node, &known[0], &known[1]).and_then(|test| {
                let name = node.table(keys::TEST)?.required("name")?;
                let name = match self.scope(&known[0]).text(name)? {
                    _ if self.scope(&known[0]).is_unresolved(name) => format!("{} [row {number}]", test.name),
                    text if text.trim() == test.name => format!("{} [row {number}]", test.name),
                    text => text.trim().to_owned(),
                };
                Ok(Test { name, row: Some(row.clone()), ..test })
            }));
            self.errors.borrow_mut().0[earlier..].iter_mut().for_each(|error| row.locate(error));
            Ok(test)
        };
        let rows = rows.iter().zip(1..).take_while(|_| self.steps_read.get() <= limits::STEPS);
        rows.map(test).filter_map(Result::transpose).collect()
    }

    fn test(&self, node: &Node, before_setup: &KnownNames, after_setup: &KnownNames) -> Result<Test> {
        let table = node.table(keys::TEST)?;
        let name = table.required("name")?;
        let steps = non_empty(table.required("steps")?, "a test needs at least one step")?;
        let reason = |node: &Node| match node.bool() {
            Ok(_) => Err(node.expected("the reason to skip it")),
            Err(_) => node.non_blank_text(),
        };
        // Stubs are set before `setup` runs, so they cannot use what it captures.
        let mut for_stubs = before_setup.clone();
        let stubs = table.get("stubs").map(|list| self.stubs(list, &mut for_stubs)).unwrap_or_default();
        let mut known = KnownNames {
            captured: self.flows.awaited_by(steps).into(),
            stubs: for_stubs.stubs,
            ..after_setup.clone()
        };
        Ok(Test {
            name: name.non_blank_text()?.trim().to_owned(),
            span: name.span.clone(),
            lines: node.span.line()..=node.span.last_line(),
            tags: table
                .or_default("tags", |node| node.one_or_more().iter().map(Node::non_blank_text).collect())?,
            row: None,
            skip: table.optional("skip", reason)?,
            stubs,
            steps: self.steps(steps, &mut known, &[]),
        })
    }
}

pub(super) fn non_empty<'a>(list: &'a Node, message: &str) -> Result<&'a [Node]> {
    if list.is_null() || list.list()?.is_empty() { Err(list.error(message)) } else { list.list() }
}

fn steps_of(test: &Node) -> &[Node] {
    test.get("steps").and_then(|steps| steps.list().ok()).unwrap_or_default()
}
