//! Reading a list of steps. Each `use` is replaced by the steps of its flow.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use sandtest_spec::read::{Names, Node, Result, parse_name};
use sandtest_spec::{Invalid, Variables, limits};

use super::keys;
use super::read::{KnownNames, Reader, non_empty};
use crate::step::{Declared, FlowCall, StepTemplate};

/// The flows of a file and of those that it includes.
pub(super) struct Flows<'a> {
    by_name: BTreeMap<&'a str, Flow<'a>>,
    used: RefCell<Names>,
}

struct Flow<'a> {
    params: Vec<String>,
    steps: &'a [Node],
}

impl<'a> Flows<'a> {
    /// A later table's flow replaces an earlier one of its name.
    pub fn read(tables: impl Iterator<Item = &'a Node>) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for entry in tables.map(Node::entries).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let table = entry.value.table(keys::FLOW)?;
            let params = table.or_default("params", |list| list.each(|name| name.parse(parse_name)))?;
            by_name.insert(
                &*entry.key,
                Flow {
                    params,
                    steps: non_empty(table.required("steps")?, "a flow needs at least one step")?,
                },
            );
        }
        Ok(Self { by_name, used: RefCell::default() })
    }

    /// The names that a default header may wait for in a test with these `steps`. A test that uses no flow to log in
    /// goes without the token.
    pub fn awaited_by(&self, steps: &[Node]) -> Names {
        self.captured_by(steps.iter().chain(self.by_name.values().flat_map(|flow| flow.steps)))
    }

    /// The names that `steps` capture or `let`, in their flows too.
    pub fn captured_by<'n>(&self, steps: impl IntoIterator<Item = &'n Node>) -> Names {
        let (mut names, mut seen, mut waiting) = (Names::new(), Names::new(), Vec::<&Node>::new());
        steps.into_iter().for_each(|step| waiting.push(step));
        while let Some(step) = waiting.pop() {
            let entries =
                ["capture", "let"].into_iter().filter_map(|key| step.get(key)?.entries().ok()).flatten();
            names.extend(entries.map(|entry| entry.key.to_string()));
            if let Some(name) = step.get("use").and_then(|name| name.scalar().ok())
                && seen.insert(name.into())
            {
                waiting.extend(self.by_name.get(name).map_or(&[][..], |flow| flow.steps));
            }
        }
        names
    }
}

impl Reader<'_> {
    /// `calls` are the `use` steps that have led to `nodes`.
    pub fn steps(
        &self,
        nodes: &[Node],
        known: &mut KnownNames,
        calls: &[Arc<FlowCall>],
    ) -> Vec<StepTemplate> {
        let mut steps = Vec::new();
        for node in nodes {
            let count = self.steps_read.replace(self.steps_read.get() + 1);
            if count >= limits::STEPS {
                let error = node.error(format!(
                    "with its rows and flows, the file has more than {} steps",
                    limits::STEPS
                ));
                self.errors.borrow_mut().0.extend((count == limits::STEPS).then_some(error));
                break;
            } else if node.get("use").is_some() {
                steps.extend(self.keep(self.flow(node, known, calls)).unwrap_or_default());
            } else {
                steps.extend(self.keep(self.step(node, known)).map(|step| step.within(calls)));
            }
            // The step's names are declared even if it has a mistake, so that later steps do not report them
            // as unknown.
            let captured = self.flows.captured_by([node]);
            if captured.iter().any(|name| known.row.contains_key(name)) {
                std::rc::Rc::make_mut(&mut known.row).retain(|name, _| !captured.contains(name));
            }
            known.pending.extend(captured);
            known.streams.extend(node.get("open").and_then(|name| name.non_blank_text().ok()));
        }
        steps
    }

    /// A flow that no step uses may be meant for another file, which defines the names that it needs.
    pub fn check_unused_flows(&mut self, known: &KnownNames) {
        self.allows_unknown_names = true;
        for (name, flow) in &self.flows.by_name {
            if !self.flows.used.borrow().contains(*name) {
                let mut known = known.clone();
                known.pending.extend(flow.params.clone());
                self.steps(flow.steps, &mut known, &[]);
            }
        }
    }

    fn step(&self, node: &Node, known: &KnownNames) -> Result<StepTemplate> {
        let is_defined = |name: &str| {
            known.pending.contains(name)
                || [&self.values, &*known.row, &*known.parameters].iter().any(|it| it.contains_key(name))
        };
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

    fn flow(
        &self,
        node: &Node,
        known: &mut KnownNames,
        calls: &[Arc<FlowCall>],
    ) -> Result<Vec<StepTemplate>> {
        let table = node.table(FlowCall::KEYS)?;
        let (name, span) = table.required("use").and_then(|node| Ok((node.non_blank_text()?, &node.span)))?;
        let Some(flow) = self.flows.by_name.get(&*name) else {
            let unknown = Invalid::unknown("flow", &name, self.flows.by_name.keys().copied()).at(span);
            return if self.allows_unknown_names { Ok(Vec::new()) } else { Err(unknown) };
        };
        self.flows.used.borrow_mut().insert(name.clone());
        if calls.iter().any(|call| call.flow == name) {
            return Err(Invalid::new("this makes a flow use itself").at(span));
        } else if calls.len() == limits::FLOW_DEPTH {
            return Err(Invalid::new(format!("flows may be nested {} deep", limits::FLOW_DEPTH)).at(span));
        }
        let (scope, given) = (self.scope(known), table.or_default("with", Node::entries)?);
        if let Some(entry) = given.iter().find(|entry| flow.params.iter().all(|param| **param != *entry.key))
        {
            return Err(Invalid::unknown("parameter", &entry.key, flow.params.iter().map(String::as_str))
                .at(&entry.key_span));
        } else if let Some(missing) =
            flow.params.iter().find(|param| given.iter().all(|entry| *entry.key != ***param))
        {
            return Err(Invalid::new(format!("the flow `{name}` needs `{missing}`"))
                .help("give it under `with`")
                .at(span));
        }
        table.optional("as", |node| scope.text(node))?;
        let (mut inner, mut parameters) = (known.clone(), Variables::new());
        for entry in given {
            match (scope.json(&entry.value)?, entry.key.to_string()) {
                (_, name) if scope.is_unresolved(&entry.value) => drop(inner.pending.insert(name)),
                (value, name) => drop(parameters.insert(name, value)),
            }
        }
        inner.parameters = parameters.into();

        let arguments = given.iter().map(|entry| (entry.key.to_string(), entry.value.clone())).collect();
        let title = table.optional("name", Node::non_blank_text)?.unwrap_or_else(|| name.clone());
        let call =
            Arc::new(FlowCall { flow: name, span: span.clone(), arguments, user: table.get("as").cloned() });
        let earlier = self.errors.borrow().0.len();
        let mut steps = self.steps(flow.steps, &mut inner, &[calls, std::slice::from_ref(&call)].concat());
        self.errors.borrow_mut().0[earlier..].iter_mut().for_each(|error| call.locate(error));
        steps.iter_mut().for_each(|step| step.title = format!("{title} › {}", step.title));
        known.streams = inner.streams;
        Ok(steps)
    }
}
