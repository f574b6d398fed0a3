# The usual jobs. CONTRIBUTING.md says when to use which.

# Check the format and the lints of the Rust code
check:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- -D warnings

# Run the unit tests whose names hold one of the filters
unit *filters:
    cargo test --workspace --lib -- {{ filters }}

# Run the end-to-end tests on namespaces whose names hold one of the filters
e2e *filters:
    cargo test --workspace --test e2e -- {{ filters }}

# Run every test outside the slow tiers
test:
    cargo test --workspace

# Run slow tiers by name, or `all`
tier +names:
    tests/tier {{ names }}

# Run rows of the benchmark on a release build
bench *rows:
    python3 bench/run.py {{ rows }}

# Run everything that a change must pass
ci:
    .ci/run
