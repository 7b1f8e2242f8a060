//! Runs the commands in a page of the manual. A comment in a block is a part of that block's output.

use std::process::Command;

/// Older versions of curl have no `--json`.
const CURL: &str = r#"curl() {
  for word; do shift; [ "$word" = --json ] && set -- "$@" -H 'Content-Type: application/json' -d || set -- "$@" "$word"; done
  command curl -sS --fail --noproxy '*' "$@"
}"#;

pub fn shell_blocks(page: &str) -> Vec<&str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// Each block runs in a shell of its own, in the root of the repository, against the API on `port`.
pub fn follow_blocks(blocks: &[&str], port: u16) {
    assert!(blocks.len() > 1);
    for block in blocks {
        let mut shell = Command::new("sh");
        shell.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        shell.env("TOPICS_URL", format!("http://127.0.0.1:{port}"));
        let ran = shell.args(["-ec", &format!("{CURL}\n{block}")]).output().unwrap();
        assert!(ran.status.success(), "{block}{}", String::from_utf8_lossy(&ran.stderr));
        let output = String::from_utf8(ran.stdout).unwrap();
        for promised in block.lines().filter_map(|line| line.strip_prefix("# ")) {
            assert!(output.contains(promised), "{promised} is not in {output}");
        }
    }
}
