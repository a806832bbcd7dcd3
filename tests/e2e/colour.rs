//! What the command line puts on a terminal.

use agentbox_lab::prelude::*;

#[apply(without_daemon)]
fn a_terminal_gets_colour_unless_no_color_is_set(_: &Lab) {
    for (setting, coloured) in [("", true), ("NO_COLOR=1", false)] {
        let mut terminal =
            Terminal::open(ALICE, format!("TERM=xterm {setting} agentboxctl --oops"));
        assert_eq!(terminal.until("--help").contains('\x1b'), coloured);
    }
}
