//! The table's chains and rules. Installing them again changes nothing and leaves no gap.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result, bail};
use nftables::{
    batch::Batch,
    expr::{Expression, Meta, MetaKey, NamedExpression},
    helper::{self, NftablesError},
    schema::{Chain, FlushObject, NfCmd, NfListObject, Rule, Table},
    stmt::{JumpTarget, Log, Match, Operator, Reject, RejectType, Statement},
    types::{NfChainPolicy, NfChainType, NfFamily, NfHook},
};

use super::{
    names::{LOG_GROUP, TABLE},
    scope::Scope,
};

const CGROUP_RULES: &str = include_str!("cgroup.nft");
const CGROUP_CHAINS: [&str; 4] = ["judge", "ranges", "pass", "deny"];
/// Before the host's mangle and NAT chains, so that the destination is the one the sandbox chose.
const PRIORITY: i32 = -160;
/// Debian keeps nft off the `PATH` of a shell that `su` started.
const NFT_PATHS: [&str; 2] = ["/usr/sbin/nft", "/sbin/nft"];

/// Whether this host can have the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Support {
    Full,
    /// nftables works, but cannot tell which cgroup a packet is from.
    NoSocketMatch,
}

/// Has the kernel check a rule with the match and one without, and keeps neither.
pub fn probe() -> Result<Support> {
    let check = |condition: &str| {
        let set = "set slice { type cgroupsv2; }";
        let table = format!(
            "table inet {TABLE}_probe {{\n{set}\nchain probe {{ {condition} accept; }}\n}}\n"
        );
        run_script(&["--check"], &table)
    };
    let with_match = || check("socket cgroupv2 level 1 @slice");
    if with_match().is_ok() {
        return Ok(Support::Full);
    }
    check("").context("nftables does not work; it needs the package nftables and a kernel with CONFIG_NF_TABLES_INET")?;
    // Again, so that a passing fault does not cost the second wall.
    let Err(error) = with_match() else { return Ok(Support::Full) };
    log::warn!("nftables refuses to match a cgroup: {error:#}");
    Ok(Support::NoSocketMatch)
}

/// Installs them in the calling thread's network namespace.
pub fn install_rules(scope: Scope) -> Result<()> {
    apply(structure())?;
    run_script(&[], &cgroup_rules(scope)).context("cannot install the cgroup rules")
}

fn run_script(options: &[&str], script: &str) -> Result<()> {
    let mut child = Command::new(nft())
        .args(options)
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run nft")?;
    let sent = child.stdin.take().map(|mut stdin| stdin.write_all(script.as_bytes()));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        bail!("nft refused: {}", String::from_utf8_lossy(&output.stderr).trim_end());
    }
    Ok(sent.transpose().map(drop)?)
}

/// Removes the table, if it is there.
pub fn delete_table() -> Result<()> {
    let mut batch = Batch::new();
    batch.add(table());
    batch.delete(table());
    apply(batch)
}

/// Differs, all but surely, for a table with other rules or another number of them.
pub fn fingerprint(scope: Scope, rules: usize) -> u32 {
    static FIXED: LazyLock<String> = LazyLock::new(|| format!("{:?}{CGROUP_RULES}", structure()));
    let mut hasher = DefaultHasher::new();
    (&*FIXED, scope.level, scope.sandbox_level, rules).hash(&mut hasher);
    hasher.finish() as u32
}

fn cgroup_rules(scope: Scope) -> String {
    let text = CGROUP_RULES.replace("$scope", &scope.level.to_string());
    text.replace("$sandbox", &scope.sandbox_level.to_string())
}

fn nft() -> &'static str {
    NFT_PATHS.into_iter().find(|path| std::fs::exists(path).unwrap_or(false)).unwrap_or("nft")
}

fn apply(batch: Batch<'static>) -> Result<()> {
    match helper::apply_ruleset_with_args(&batch.to_nftables(), Some(nft()), helper::DEFAULT_ARGS) {
        Err(NftablesError::NftFailed { stderr, .. }) => bail!("nft refused the table: {stderr}"),
        other => other.context("cannot run nft: install nftables"),
    }
}

fn table() -> NfListObject<'static> {
    NfListObject::Table(Table { family: NfFamily::INet, name: TABLE.into(), handle: None })
}

fn structure() -> Batch<'static> {
    let mut batch = Batch::new();
    batch.add(table());
    for name in CGROUP_CHAINS {
        batch.add(NfListObject::Chain(chain(name)));
    }

    let is_tcp = || is(meta(MetaKey::L4proto), Operator::EQ, text("tcp"));
    // A dropped SYN would hang. A dropped datagram gives its sender EPERM.
    let reset = Statement::Reject(Some(Reject::new(Some(RejectType::TCPReset), None)));
    fill(&mut batch, chain("refuse"), [vec![is_tcp(), reset], vec![Statement::Drop(None)]]);

    let log = Log {
        group: Some(LOG_GROUP.into()),
        snaplen: Some(64),
        queue_threshold: Some(1),
        ..Log::new(None)
    };
    fill(&mut batch, chain("log_refusal"), [vec![Statement::Log(Some(log)), goto("refuse")]]);

    let output = Chain {
        _type: Some(NfChainType::Filter),
        hook: Some(NfHook::Output),
        prio: Some(PRIORITY),
        policy: Some(NfChainPolicy::Accept),
        ..chain("output")
    };
    batch.add(NfListObject::Chain(output));
    batch
}

fn chain(name: &'static str) -> Chain<'static> {
    Chain { family: NfFamily::INet, table: TABLE.into(), name: name.into(), ..Chain::default() }
}

fn fill<const N: usize>(
    batch: &mut Batch<'static>,
    chain: Chain<'static>,
    rules: [Vec<Statement<'static>>; N],
) {
    batch.add(NfListObject::Chain(chain.clone()));
    batch.add_cmd(NfCmd::Flush(FlushObject::Chain(chain.clone())));
    for statements in rules {
        batch.add(NfListObject::Rule(Rule {
            family: chain.family,
            table: chain.table.clone(),
            chain: chain.name.clone(),
            expr: statements.into(),
            ..Rule::default()
        }));
    }
}

fn is(left: Expression<'static>, op: Operator, right: Expression<'static>) -> Statement<'static> {
    Statement::Match(Match { left, right, op })
}

fn goto(chain: &'static str) -> Statement<'static> {
    Statement::Goto(JumpTarget { target: chain.into() })
}

fn text(value: &'static str) -> Expression<'static> {
    Expression::String(value.into())
}

fn meta(key: MetaKey) -> Expression<'static> {
    Expression::Named(NamedExpression::Meta(Meta { key }))
}
