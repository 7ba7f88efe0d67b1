//! The text formats of `/proc` and of cgroup files.

use std::path::PathBuf;

/// The first number on the first line that starts with `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// A line of `mountinfo`, as `proc_pid_mountinfo(5)` describes it.
pub struct Mounted {
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub path: PathBuf,
    pub writable: bool,
    pub kind: String,
    /// The file system's own options.
    pub options: Vec<String>,
}

pub fn mounts(path: &str) -> std::io::Result<Vec<Mounted>> {
    Ok(String::from_utf8_lossy(&std::fs::read(path)?)
        .lines()
        .filter_map(parse)
        .collect())
}

pub fn parse(line: &str) -> Option<Mounted> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut mount = mount.split(' ').skip(3);
    let mut file_system = file_system.split(' ');
    Some(Mounted {
        root: unescape(mount.next()?),
        path: unescape(mount.next()?),
        writable: mount.next()?.starts_with("rw"),
        kind: file_system.next()?.to_owned(),
        options: file_system.nth(1)?.split(',').map(str::to_owned).collect(),
    })
}

fn unescape(field: &str) -> PathBuf {
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    escapes
        .iter()
        .fold(field.to_owned(), |text, (from, to)| text.replace(from, to))
        .into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_path_survives_the_kernels_escapes(path in r"/[ \t\n\\01234a-]{0,20}") {
            let escape = |c: char| match " \t\n\\".contains(c) {
                true => format!("\\{:03o}", u32::from(c)),
                false => c.into(),
            };
            let escaped: String = path.chars().map(escape).collect();
            let mounted = super::parse(&format!("1 1 0:1 / {escaped} rw - tmpfs x rw")).unwrap();
            prop_assert_eq!(mounted.path.to_str(), Some(path.as_str()));
        }
    }

    #[test]
    fn reads_a_line_with_escapes_and_optional_fields() {
        let line = r"36 35 0:30 /a\134040 /b\040c ro,noatime shared:1 - cgroup none rw,cpu,cpuacct";
        let mounted = super::parse(line).unwrap();
        assert_eq!(mounted.root.to_str(), Some(r"/a\040"));
        assert_eq!(mounted.path.to_str(), Some("/b c"));
        assert_eq!((mounted.writable, mounted.kind.as_str()), (false, "cgroup"));
        assert_eq!(mounted.options, ["rw", "cpu", "cpuacct"]);
    }
}
