//! The YAML in `crds/` and in the chart is generated from the types.

use std::fs;
use std::path::Path;

use serde_json::json;

const NOTICE: &str = "# Generated from crds/src by: UPDATE_CRDS=1 cargo test -p topics-crds\n";

#[test]
fn the_generated_yaml_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for mut definition in topics_crds::definitions() {
        let plural = definition["spec"]["names"]["plural"].as_str().unwrap().to_owned();
        let plain = format!("{NOTICE}{}", serde_yaml::to_string(&definition).unwrap());
        // As templates they are upgraded with the release; `keep` saves every Topic from an uninstall.
        definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let yaml = serde_yaml::to_string(&definition).unwrap();
        let template =
            format!("{{{{- if .Values.crds.install }}}}\n{NOTICE}{yaml}{{{{- end }}}}\n");

        for (path, wanted) in [
            (format!("{plural}.yaml"), plain),
            (format!("../charts/topics/templates/crds/{plural}.yaml"), template),
        ] {
            if std::env::var_os("UPDATE_CRDS").is_some() {
                fs::write(root.join(&path), &wanted).unwrap();
            }
            let current = fs::read_to_string(root.join(&path)).is_ok_and(|found| found == wanted);
            assert!(current, "{path} is stale. {NOTICE}");
        }
    }
}
