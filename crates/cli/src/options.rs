//! The options that every command which starts a stack shares.

use std::path::Path;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandtest_spec::config::{
    Allow, Backend, Env, Image, Mount, Overrides, Postgres, Publish, parse_cpus, parse_size,
};
use sandtest_stack::Plan;

/// Reads `--backend`, and offers its values to `--help` and to completions.
pub(crate) fn backend_parser() -> impl TypedValueParser<Value = Backend> {
    PossibleValuesParser::new(Backend::ALL.map(Backend::name)).try_map(|name| name.parse::<Backend>())
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub(crate) struct StackOptions {
    /// Ignore sandtest.toml; the working directory is the project
    #[arg(long)]
    bare: bool,
    /// `host`, an OCI reference, oci:DIR[:TAG], or a folder
    #[arg(long, value_name = "REF")]
    image: Option<Image>,
    /// Run Postgres, of this major version if one is given
    #[arg(long, value_name = "VERSION", value_parser = Postgres::parse_version)]
    postgres: Option<Option<u32>>,
    /// Put a conda-forge package on PATH
    #[arg(long = "package", value_name = "SPEC")]
    packages: Vec<String>,
    /// Show a file or folder of the host
    #[arg(long = "mount", value_name = "HOST:GUEST[:ro]")]
    mounts: Vec<Mount>,
    /// Set a variable
    #[arg(long, value_name = "K=V", value_parser = Env::parse_assignment)]
    env: Vec<(String, String)>,
    /// Let connections out to a host, *.domain, host:port, or `public`
    #[arg(long, value_name = "HOST")]
    allow: Vec<Allow>,
    /// Offer a port on the host's loopback
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Publish>,
    /// Limit memory, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Limit processor time to this many cores
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    cpus: Option<f64>,
    /// What isolates the sandbox
    #[arg(long, value_name = "B", value_parser = backend_parser())]
    backend: Option<Backend>,
    /// Repeat set-up and migrations, whatever is cached
    #[arg(long)]
    no_cache: bool,
}

impl StackOptions {
    /// What to start, for a caller in `cwd`.
    pub(crate) fn plan(self, cwd: &Path) -> sandtest_stack::Result<Plan> {
        let Self {
            bare,
            image,
            postgres,
            packages,
            mounts,
            env,
            allow,
            publish,
            memory,
            cpus,
            backend,
            no_cache,
        } = self;
        let mut plan = if bare { Plan::bare(cwd) } else { Plan::find(cwd) }?;
        let overrides = Overrides {
            image,
            backend,
            postgres,
            packages,
            mounts,
            env,
            allow,
            publish,
            memory,
            cpus,
            reset: None,
        };
        plan.apply(overrides, cwd);
        plan.options.no_cache = no_cache;
        Ok(plan)
    }
}
