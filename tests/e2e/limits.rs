//! One sandbox, or one user, cannot use up what another needs.

use agentbox_lab::prelude::*;

#[apply(on_both_backends)]
fn a_sandbox_at_its_limits_does_not_hurt_its_neighbour(lab: &Lab) {
    lab.daemon.restart_with("--max-addresses 16");
    let mut neighbour = lab.sandbox("--allow allowed.test --allow n0.example.test");
    neighbour.fetch("allowed.test", 80).prints(A);

    let mut greedy = lab.sandbox("--allow *.example.test");
    greedy.sh("for i in $(seq 300); do lookup-musl n$i.example.test || exit; done").ok();
    greedy.sh("for i in $(seq 300); do lookup-musl denied$i.test; done 2>/dev/null").unresolved();
    greedy.sh(format!("for i in $(seq 300); do probe stall {RESOLVER} 53; done; true")).ok();
    assert!(greedy.launch.learned().len() <= 16);

    neighbour.fetch(A, 80).prints(A);
    neighbour.dig("+short +tcp n0.example.test").prints(numbered(0));
    neighbour.fetch("n0.example.test", 80).prints(numbered(0));
    neighbour.fetch(numbered(300), 80).refused();
    assert_eq!(lab.packets.to(numbered(300)), 0);
    neighbour.denials().of_address(numbered(300), 80, "bare-address");
}

#[apply(on_native)]
fn a_user_at_the_sandbox_limit_is_told_so_and_others_go_on(lab: &Lab) {
    lab.daemon.restart_with("--max-sandboxes 1");
    let first = lab.sandbox("");
    lab.launch("").run(&["true"]).exits(125).complains("sandbox");
    lab.launch("").by(BOB).run(&["true"]).ok();

    first.finish();
    lab.launch("").run(&["true"]).ok();
}
