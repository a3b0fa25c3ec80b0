//! Random histories of a small cluster, against a model of who really holds which key.
//!
//! The model never takes the approver's word for whose a key is, and excuses only what the manual gives as a limit.
//! `scripts/faults` puts known faults into the code, to show that this finds each.

mod registering;
mod truth;
mod world;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use self::world::World;

/// A number picks one of two names, or one of two replicas.
#[derive(Clone, Debug)]
enum Step {
    /// A new machine takes the name. The last one is stopped, and its keys are stolen and keep its Node Ready.
    Launch(usize),
    /// The same, and a token's holder files copies of the new one's request.
    LaunchAndCopy(usize),
    /// The machine that had the name before takes it back, with the key that it had. Its proof may then be used for a
    /// second identity.
    Return(usize, bool),
    Rebuild(usize),
    /// The machine ends, after its Node is deleted or before, and its key keeps trying to register. Then another comes.
    End(usize, bool),
    /// The kubelet registers again as soon as it can.
    DeleteNode(usize),
    EmptyRole,
    /// The source fails for so many seconds.
    Outage(u32),
    Rotate(usize),
    /// The kubelet asks for so many serving certificates.
    Serve(usize, u32),
    /// For 3 s the source omits the machine, and lists one of another account under its name.
    Omit(usize),
    /// The machine's own proof is used to bootstrap beside its running kubelet.
    SecondIdentity(usize),
    /// A stolen key asks, perhaps encoded anew.
    Steal {
        key: Index,
        serves: bool,
        is_encoded_anew: bool,
    },
    /// A shared token's thief asks for the name, and an automatic approver grants it.
    Intrude(usize),
    /// An automatic approver approves all that is pending.
    AutoApprove,
    Sign,
    /// The replicas and the signer get the time to deal with what is pending.
    CatchUp,
    /// The approved CSRs are never issued: they fail, or are deleted.
    Lose(bool),
    /// The issued CSRs are deleted.
    CleanUp,
    Kill(usize),
    Start(usize),
    /// The replica's writes, and its source's answers, take so many milliseconds.
    Slow(usize, u64, u64),
    /// No write of a record is answered while the kubelet asks.
    Silence(usize),
    Backup,
    Restore,
    Adopt(usize, bool),
    /// The name is revoked and evicted, and its machine tries another.
    Revoke(usize),
    Undo(usize),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let one = || 0..2_usize;
    let steal = |(key, serves, is_encoded_anew)| Step::Steal { key, serves, is_encoded_anew };
    let of_machines = prop_oneof![
        4 => one().prop_map(Step::Launch),
        1 => one().prop_map(Step::LaunchAndCopy),
        3 => (one(), any::<bool>()).prop_map(|(name, doubles)| Step::Return(name, doubles)),
        1 => one().prop_map(Step::Rebuild),
        2 => (one(), any::<bool>()).prop_map(|(name, is_deleted_first)| Step::End(name, is_deleted_first)),
        4 => one().prop_map(Step::Rotate),
        3 => (one(), prop_oneof![Just(1), Just(10)]).prop_map(|(name, count)| Step::Serve(name, count)),
        1 => one().prop_map(Step::Omit),
    ];
    let of_thieves = prop_oneof![
        6 => any::<(Index, bool, bool)>().prop_map(steal),
        2 => one().prop_map(Step::Intrude),
        2 => one().prop_map(Step::SecondIdentity),
    ];
    let of_the_cluster = prop_oneof![
        6 => Just(Step::Sign),
        4 => Just(Step::CatchUp),
        2 => Just(Step::AutoApprove),
        2 => any::<bool>().prop_map(Step::Lose),
        3 => Just(Step::CleanUp),
        3 => one().prop_map(Step::DeleteNode),
        1 => Just(Step::EmptyRole),
        1 => (1..40_u32).prop_map(Step::Outage),
        2 => one().prop_map(Step::Kill),
        4 => one().prop_map(Step::Start),
        2 => (one(), 0..400_u64, 0..3000_u64).prop_map(|(replica, writes, source)| Step::Slow(replica, writes, source)),
        1 => one().prop_map(Step::Silence),
        10 => prop_oneof![6 => 1..900_u64, 2 => 900..5000_u64, 1 => Just(70_000)].prop_map(Step::Wait),
    ];
    let of_admins = prop_oneof![
        1 => Just(Step::Backup),
        1 => Just(Step::Restore),
        3 => (one(), any::<bool>()).prop_map(|(name, force)| Step::Adopt(name, force)),
        1 => one().prop_map(Step::Revoke),
        1 => one().prop_map(Step::Undo),
    ];
    prop_oneof![19 => of_machines, 10 => of_thieves, 41 => of_the_cluster, 6 => of_admins]
}

fn cases() -> u32 {
    std::env::var("LAB_HISTORIES").map_or(300, |cases| cases.parse().unwrap())
}

fn play(steps: Vec<Step>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut world = World::new().await;
        for step in steps {
            world.take(step).await;
        }
        world.ends_well().await;
    });
}

proptest! {
    #![proptest_config(Config {
        cases: cases(), rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn properties_no_key_passes_as_another_machines_and_no_honest_node_is_stranded(
        steps in prop::collection::vec(step(), 1..60)
    ) {
        play(steps);
    }
}

#[test]
fn a_machine_that_ends_while_its_join_is_approved_loses_its_ticket() {
    play(vec![Step::Launch(1), Step::Slow(0, 0, 501), Step::Start(0), Step::End(1, false)]);
}
