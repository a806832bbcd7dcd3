agent: {command: [sh]}
network: {allow: &both ['a.test:*', "\x62.test.", "::ffff:192.0.2.1"], deny: *both} # comment
