//! Reads a Terraform state, independently of the product's own reader.

use serde_json::Value;

pub struct State(pub Value);

impl State {
    /// The sorted addresses of all managed instances.
    pub fn addresses(&self) -> Vec<String> {
        let managed = self.instances().filter(|(_, is_data, _)| !is_data);
        let mut addresses: Vec<_> = managed.map(|(address, ..)| address).collect();
        addresses.sort();
        addresses
    }

    pub fn holds(&self, address: &str) -> bool {
        self.instances().any(|(found, ..)| found == address)
    }

    /// One instance, managed or data, with its `attributes` and, if tainted, its `status`.
    #[track_caller]
    pub fn instance(&self, address: &str) -> &Value {
        match self.instances().find(|(found, ..)| found == address) {
            Some((.., instance)) => instance,
            None => panic!("no {address} in {:?}", self.addresses()),
        }
    }

    pub fn output(&self, name: &str) -> &Value {
        &self.0["outputs"][name]["value"]
    }

    fn instances(&self) -> impl Iterator<Item = (String, bool, &Value)> {
        members(&self.0["resources"]).flat_map(|resource| {
            let is_data = resource["mode"] == "data";
            let parts = [
                resource["module"].as_str(),
                is_data.then_some("data"),
                resource["type"].as_str(),
                resource["name"].as_str(),
            ];
            let address = parts.into_iter().flatten().collect::<Vec<_>>().join(".");
            members(&resource["instances"]).map(move |instance| match instance.get("index_key") {
                Some(key) => (format!("{address}[{key}]"), is_data, instance),
                None => (address.clone(), is_data, instance),
            })
        })
    }
}

fn members(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
