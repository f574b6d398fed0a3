//! `fault` and `heal` steps, which begin and end an outage of a service or a resource.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::Spanned;
use sandtest_spec::read::{self, Entry, parse_timeout};
use sandtest_spec::schema::{Key, boolean, duration, key, required, text};
use sandtest_stack::{Code, Fault};

use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("fault", "The name of a service or a resource", text),
    keys: FAULTS,
    expect: &[],
    title_prefix: "fault: ",
    read,
};

pub(super) const HEAL: Kind = Kind {
    main: required("heal", "The name of a service or a resource whose fault is to end", text),
    keys: &[],
    expect: &[],
    title_prefix: "heal: ",
    read: |input| Ok(Box::new(SetFault { target: target(input)?, fault: None })),
};

const FAULTS: &[Key] = &[
    key("latency", "Delay what its clients send by this much", duration),
    key("down", "Reset its connections, and refuse new ones", boolean),
    key("reset", "Reset its open connections, once", boolean),
    key("hang", "Let no data through", boolean),
    key("kill", "Kill it", boolean),
];

#[derive(Debug)]
struct SetFault {
    target: String,
    /// `None` heals it.
    fault: Option<Fault>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let (target, names) = (target(input)?, Vec::from_iter(FAULTS.iter().map(|key| key.name)));
    let Entry { key, value, .. } = input.table.exactly_one(&names)?;
    let fault = match &**key {
        "latency" => Fault::Latency(input.scope.parse(value, "1s", parse_timeout)?),
        _ if !value.bool()? => {
            return Err(value.expected("`true`").help(format!("`heal: {target}` ends a fault")));
        }
        "down" => Fault::Down,
        "reset" => Fault::Reset,
        "hang" => Fault::Hang,
        _ => Fault::Kill,
    };
    let has_no_port =
        input.defaults.config.services.get(&target).is_some_and(|service| service.port.is_none());
    if has_no_port && fault != Fault::Kill {
        return Err(input.main.error(format!("`{target}` has no `port`, so only `kill` applies to it")));
    }
    Ok(Box::new(SetFault { target, fault: Some(fault) }))
}

fn target(input: &Input<'_>) -> read::Result<String> {
    input.refuse(
        &["expect", "capture", "timeout", "within", "for", "as"],
        "this step only begins or ends a fault",
    )?;
    input.service_or_resource()
}

#[async_trait]
impl Action for SetFault {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    fn lasts_until_reset(&self) -> bool {
        true
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let Some(fault) = self.fault else {
            return match test.stack.heal(&self.target).await {
                // An app that cannot start again after a kill is what such a test looks for.
                Err(error) if error.code() == Code::ServiceFailed => {
                    attempt.fail(error);
                    Ok(())
                }
                healed => attempt.check_accepted(healed),
            };
        };
        attempt.check_accepted(test.stack.apply_fault(&self.target, fault).await)
    }
}
