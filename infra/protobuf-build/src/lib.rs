//! Stands in for the `protobuf-build` crate in raft-proto's build script.
//!
//! The original runs `protoc`, and bundles none for Apple Silicon. This one generates the same
//! types in pure Rust, and has only the calls that raft-proto makes.

use std::path::PathBuf;
use std::{env, fs};

#[derive(Default)]
pub struct Builder {
    files: Vec<PathBuf>,
    includes: Vec<String>,
}

impl Builder {
    pub fn new() -> Builder {
        Builder::default()
    }

    pub fn search_dir_for_protos(&mut self, folder: &str) -> &mut Builder {
        let listing = fs::read_dir(folder).expect("the folder of .proto files is readable");
        self.files = listing.map(|file| file.expect("the file is listed").path()).collect();
        self
    }

    pub fn includes(&mut self, folders: &[String]) -> &mut Builder {
        self.includes = folders.to_vec();
        self
    }

    /// The generator has these built in.
    pub fn include_google_protos(&mut self) -> &mut Builder {
        self
    }

    pub fn generate(&self) {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("protos");
        fs::create_dir_all(&out).expect("OUT_DIR is writable");
        protobuf_codegen_pure::Codegen::new()
            .out_dir(&out)
            .includes(&self.includes)
            .inputs(&self.files)
            .customize(protobuf_codegen_pure::Customize {
                gen_mod_rs: Some(true),
                carllerche_bytes_for_bytes: Some(true),
                ..Default::default()
            })
            .run()
            .expect("the .proto files compile");
    }
}
