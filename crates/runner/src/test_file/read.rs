//! Reading a whole test file: its includes, and which names each step may use.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use sandtest_spec::config::Reset;
use sandtest_spec::limits::{self, Size};
use sandtest_spec::read::{LoadContext, Names, Node, PatternBudget, Result, Scope, parse_name};
use sandtest_spec::{Config, Diagnostics, Invalid, Loader, Spanned, StubTemplate, Variables, stub};

use super::{Test, TestFile, keys};
use crate::step::{Declared, Defaults, StepTemplate};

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
    known.captured = captured_by(all_steps()).into();
    reader.keep(reader.defaults.check(&reader.scope(&known)));
    let mut after_setup = known.clone();
    let setup = reader.steps(&setup, &mut after_setup);
    let tests = reader.tests(tests, &known, &after_setup);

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
struct KnownNames {
    /// Variables whose values come later.
    pending: Names,
    /// Variables that this step or a later one captures. For `setup`, that is any step of the file.
    captured: Rc<Names>,
    stubs: Names,
    streams: Names,
}

struct Reader {
    defaults: Arc<Defaults>,
    /// Those `vars` whose values are known already.
    values: Variables,
    stack_names: Names,
    /// Whether unknown names are allowed. A file with no tests exists to be included, and may use names that
    /// its includer defines.
    allows_unknown_names: bool,
    files: RefCell<Vec<Spanned<PathBuf>>>,
    patterns: PatternBudget,
    errors: RefCell<Diagnostics>,
}

impl Reader {
    fn scope<'a>(&'a self, KnownNames { pending, captured, .. }: &'a KnownNames) -> Scope<'a> {
        Scope::at_load_time(
            &self.values,
            LoadContext {
                pending,
                captured,
                allows_unknown_names: self.allows_unknown_names,
                files: &self.files,
                patterns: &self.patterns,
            },
        )
    }

    fn keep<T>(&self, result: Result<T>) -> Option<T> {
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
        let tests: Vec<_> =
            nodes.iter().filter_map(|node| self.keep(self.test(node, before_setup, after_setup))).collect();
        let mut lines = HashMap::new();
        for Test { name, span, .. } in &tests {
            if let Some(line) = lines.insert(name, span.line()) {
                let error = Invalid::new(format!("the test on line {line} has the same name")).at(span);
                self.errors.borrow_mut().0.push(error);
            }
        }
        tests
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
        let mut known =
            KnownNames { captured: captured_by(steps).into(), stubs: for_stubs.stubs, ..after_setup.clone() };
        Ok(Test {
            name: name.non_blank_text()?.trim().to_owned(),
            span: name.span.clone(),
            lines: node.span.line()..=node.span.last_line(),
            skip: table.optional("skip", reason)?,
            stubs,
            steps: self.steps(steps, &mut known),
        })
    }

    fn steps(&self, nodes: &[Node], known: &mut KnownNames) -> Vec<StepTemplate> {
        let mut steps = Vec::new();
        for node in nodes {
            steps.extend(self.keep(self.step(node, known)));
            // The step's names are declared even if it has a mistake, so that later steps do not report them
            // as unknown.
            known.pending.extend(captured_by([node]));
            known.streams.extend(node.get("open").and_then(|name| name.non_blank_text().ok()));
        }
        steps
    }

    fn step(&self, node: &Node, known: &KnownNames) -> Result<StepTemplate> {
        let is_defined = |name: &str| self.values.contains_key(name) || known.pending.contains(name);
        let (stubs, streams) =
            if self.allows_unknown_names { (None, None) } else { (Some(&known.stubs), Some(&known.streams)) };
        let is_test_variable = &|name: &str| is_defined(name) && !self.stack_names.contains(name);
        StepTemplate::read(
            &self.scope(known),
            node,
            &self.defaults,
            Declared { stubs, streams, is_test_variable },
        )
    }
}

fn non_empty<'a>(list: &'a Node, message: &str) -> Result<&'a [Node]> {
    if list.is_null() || list.list()?.is_empty() { Err(list.error(message)) } else { list.list() }
}

fn steps_of(test: &Node) -> &[Node] {
    test.get("steps").and_then(|steps| steps.list().ok()).unwrap_or_default()
}

fn captured_by<'a>(steps: impl IntoIterator<Item = &'a Node>) -> Names {
    let entries = steps.into_iter().filter_map(|step| step.get("capture")?.entries().ok()).flatten();
    entries.map(|entry| entry.key.to_string()).collect()
}
