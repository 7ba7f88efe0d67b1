//! A pack. It is larger than an input, and signed, so an input is a splice into a valid one: what
//! to change, which one, two bytes of offset, how much to cut, and the bytes to put there.

#![no_main]

use std::fs;
use std::io::Read;

use ed25519_dalek::{Signer, SigningKey};
use parlatory_audit::{Pack, StoredRun, Verification, Verifier};
use parlatory_common::Error;
use parlatory_store::key::PublicKey;
use serde_json::{Value, json};
use tempfile::TempDir;

const VALID_PACK: &[u8] = include_bytes!("../../fixtures/format-1/final.pack");
const SIGNER: &str = include_str!("../../fixtures/format-1/public-key.txt");

type Members = Vec<(String, tar::Header, Vec<u8>)>;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, which, high, low, cut, patch @ ..] = input else {
        return;
    };
    let which = usize::from(*which);
    let offset = usize::from(*high) << 8 | usize::from(*low);
    let splice = |bytes: &mut Vec<u8>, offset: usize| {
        let start = offset % (bytes.len() + 1);
        let end = bytes.len().min(start + usize::from(*cut));
        bytes.splice(start..end, patch.iter().copied());
    };
    let mut members = unpack(VALID_PACK);
    let pack = match mode {
        b'r' => {
            let mut pack = VALID_PACK.to_vec();
            splice(&mut pack, which << 16 | offset);
            pack
        }
        b'f' => {
            let count = members.len();
            splice(&mut members[which % count].2, offset);
            repack(members)
        }
        b's' => {
            forge(&mut members, |entries| {
                let count = entries.len();
                splice(&mut entries[which % count], offset);
            });
            repack(members)
        }
        _ => return,
    };
    check(&pack);
});

fn check(pack: &[u8]) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("pack");
    fs::write(&path, pack).unwrap();
    let read = Pack::open(&path).and_then(|pack| read_all(&pack.run()?));

    let mut is_valid = true;
    let mut signers = Vec::new();
    let walked = Verifier::of_any_signer(Default::default()).pack(
        &path,
        &mut |Verification { result, .. }| {
            is_valid &= result.is_ok();
            signers.extend(result.map(|it| it.signer));
            Ok::<_, Error>(())
        },
    );
    if walked.is_ok() && is_valid {
        read.unwrap();
        let signer: PublicKey = SIGNER.trim().parse().unwrap();
        // Only the spacing of the signature's own JSON is covered by nothing.
        let covered = |pack| unpack(pack).into_iter().filter(|it| it.0 != "signature.json");
        let contents = |pack| covered(pack).map(|(name, _, bytes)| (name, bytes));
        assert!(signers.iter().any(|it| *it != signer) || contents(pack).eq(contents(VALID_PACK)));
    }
}

fn read_all(run: &StoredRun) -> Result<(), Error> {
    run.calls().try_for_each(|call| call.map(drop))?;
    run.results()?;
    run.attempts()?;
    for file in [run.program()?, run.evaluator_code()?, run.logs()?].concat() {
        run.read(&file, 100)?;
    }
    run.copy_program(TempDir::new().unwrap().path())
}

/// Lets `edit` change the main run's entries, and signs the outcome with another key.
fn forge(members: &mut Members, edit: impl FnOnce(&mut Vec<Vec<u8>>)) {
    let key = SigningKey::from_bytes(&[7; 32]);
    let sign = |purpose: &str, digest: &[u8]| {
        let message = [format!("parlatory {purpose} 1\n").as_bytes(), digest].concat();
        json!({
            "signer": format!("ed25519:{}", hex::encode(key.verifying_key())),
            "signature": hex::encode(key.sign(&message).to_bytes()),
        })
    };
    let mut list: Value = serde_json::from_slice(&members[0].2).unwrap();
    let id = list["run_id"].as_str().unwrap().to_owned();
    let name = format!("runs/{id}/chain.txt");
    let chain = &mut members.iter_mut().find(|it| it.0 == name).unwrap().2;
    let lines = str::from_utf8(chain).unwrap().lines();
    let mut entries: Vec<_> = lines.map(|line| line[65..].into()).collect();
    edit(&mut entries);
    chain.clear();
    let mut link = [0; 32];
    for entry in entries {
        link = blake3::hash(&[&link[..], &entry].concat()).into();
        chain.extend([hex::encode(link).as_bytes(), b" ", &entry, b"\n"].concat());
    }
    let runs = list["runs"].as_array_mut().unwrap();
    let run = runs.iter_mut().find(|run| run["run_id"] == *id).unwrap();
    run["transcript_head"] = format!("blake3:{}", hex::encode(link)).into();
    run["signed"] = sign("run", &link);
    members[0].2 = list.to_string().into();
    members[1].2 = sign("pack", blake3::hash(&members[0].2).as_bytes()).to_string().into();
}

fn unpack(pack: &[u8]) -> Members {
    let mut members = Members::new();
    for entry in tar::Archive::new(pack).entries().unwrap() {
        let mut entry = entry.unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        let name = String::from_utf8_lossy(&entry.path_bytes()).into();
        members.push((name, entry.header().clone(), bytes));
    }
    members
}

fn repack(members: Members) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, mut header, bytes) in members {
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, &*bytes).unwrap();
    }
    builder.into_inner().unwrap()
}
