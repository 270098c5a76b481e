hivemesh_addon_sdk::main!(my_crate::Greeter);
