//! A real S3 server, SeaweedFS, on the first node.

use topics_testkit::until;

use crate::harness::{Namespace, inside, run};

/// It has one bucket, `backups`.
pub struct Bucket {
    process_id: String,
    endpoint: String,
}

impl Bucket {
    /// Tests that run at once each give a number of their own, which picks its ports.
    pub fn start(number: u16) -> Self {
        let port = 8300 + 10 * number;
        let ports = String::from_iter(
            (port..)
                .zip(["s3", "master", "volume", "filer"])
                .map(|(port, part)| format!(" -{part}.port={port}")),
        );
        let start = format!(
            r#"cd "$(mktemp -d -p "$CLUSTER_STATE")" || exit
            AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=secret setsid weed server -dir=. -ip=10.250.0.1 -s3 -s3.port.iceberg=0 {ports} \
              -filer.localSocket=filer.sock -s3.localSocket=s3.sock \
              -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32 </dev/null >log 2>&1 & echo $!"#
        );
        let process_id = inside(&["sh", "-c", &start], "").unwrap().trim().into();
        let bucket = Bucket { process_id, endpoint: format!("http://10.250.0.1:{port}") };
        until("the bucket", || bucket.call("PUT", "").is_ok());
        bucket
    }

    fn call(&self, method: &str, query: &str) -> Result<String, String> {
        run(&format!(
            "curl -sf -X {method} --aws-sigv4 aws:amz:us-east-1:s3 --user key:secret {}/backups{query}",
            self.endpoint
        ))
    }

    /// The newest of a store's whole backups.
    pub fn newest(&self, store: &str) -> Option<String> {
        let listed = self.call("GET", "?list-type=2").unwrap();
        let keys =
            listed.split("<Key>").filter_map(|it| it.split_once("</Key>")?.0.strip_suffix(".json"));
        keys.filter(|it| it.contains(store)).max().map(str::to_owned)
    }

    /// Makes the Secret `s3`.
    pub fn add_credentials(&self, shop: &Namespace) {
        let entries = format!(
            "AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=secret AWS_ENDPOINT_URL={}",
            self.endpoint
        );
        shop.kubectl(&format!(
            "create secret generic s3 --from-literal={}",
            entries.replace(' ', " --from-literal=")
        ));
    }

    /// With `STOP` it answers nothing, until `CONT`.
    pub fn signal(&self, name: &str) {
        let _ = inside(&["sh", "-c", &format!("kill -{name} {}", self.process_id)], "");
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.signal("KILL");
    }
}
