//! What to tell someone whose host will not confine a process.

use std::{env, fs, path::Path};

use godel_guest::confine::Failure;

pub const WAY_OUT: &str = "Or run trusted code unconfined, with `--isolation none`.";

/// The likeliest reason, judged by how the host is set up.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    AppArmor,
    Sysctl(&'static str),
    Container,
    Unknown,
}

impl Obstacle {
    pub fn on_this_host(failure: &Failure) -> Self {
        let is_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists())
            || env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let sysctl = |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok();
        Self::judge(failure.errno, is_container, sysctl)
    }

    fn judge(errno: Option<i32>, is_container: bool, sysctl: impl Fn(&str) -> Option<u64>) -> Self {
        if errno == Some(libc::ENOSPC) || sysctl("user/max_user_namespaces") == Some(0) {
            Self::Sysctl("user.max_user_namespaces=65536")
        } else if is_container {
            Self::Container
        } else if sysctl("kernel/unprivileged_userns_clone") == Some(0) {
            Self::Sysctl("kernel.unprivileged_userns_clone=1")
        } else if sysctl("kernel/apparmor_restrict_unprivileged_userns") == Some(1) {
            Self::AppArmor
        } else {
            Self::Unknown
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::AppArmor => {
                "AppArmor allows user namespaces only with a profile: install the one that `godel doctor` prints".into()
            }
            Self::Sysctl(setting) => {
                format!("Allow user namespaces with `sudo sysctl -w {setting}`, and keep that in /etc/sysctl.d")
            }
            Self::Container => "A container's default seccomp profile forbids user namespaces: run it with \
                `--privileged`, or with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
                --security-opt systempaths=unconfined`"
                .into(),
            Self::Unknown => "Godel needs Linux 5.14 or later with user namespaces and seccomp, and no policy against \
                them, such as `RestrictNamespaces=` in its systemd unit"
                .into(),
        }
    }

    /// The summary, or whole commands where that is too short for them.
    pub fn fix(&self) -> String {
        match (self, env::current_exe()) {
            (Self::AppArmor, Ok(binary)) => format!(
                "Let this binary use user namespaces, with an AppArmor profile:\n\n\
                 sudo tee /etc/apparmor.d/godel <<'PROFILE'\n{}PROFILE\n\
                 sudo apparmor_parser -r /etc/apparmor.d/godel\n\n{WAY_OUT}",
                apparmor_profile(&binary)
            ),
            _ => format!("{}. {WAY_OUT}", self.summary()),
        }
    }
}

pub fn refusal(failure: &Failure) -> String {
    let fix = Obstacle::on_this_host(failure).summary();
    format!("this host does not allow confined sandboxes ({failure}). {fix}; then restart the node. {WAY_OUT}")
}

fn apparmor_profile(binary: &Path) -> String {
    // The path is a pattern, so all but plain bytes are spelled in octal.
    let spell = |byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/._- ".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let path: String = binary.as_os_str().as_encoded_bytes().iter().map(spell).collect();
    format!(
        "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile godel \"{path}\" flags=(unconfined) {{\n  userns,\n}}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_obstacle_follows_from_the_hosts_settings() {
        let judge = |is_container, name: &str, value| {
            Obstacle::judge(Some(libc::EPERM), is_container, |asked| asked.ends_with(name).then_some(value))
        };
        assert_eq!(judge(false, "apparmor_restrict_unprivileged_userns", 1), Obstacle::AppArmor);
        assert_eq!(judge(true, "apparmor_restrict_unprivileged_userns", 1), Obstacle::Container);
        assert_eq!(judge(false, "userns_clone", 0), Obstacle::Sysctl("kernel.unprivileged_userns_clone=1"));
        assert_eq!(judge(true, "max_user_namespaces", 0), Obstacle::Sysctl("user.max_user_namespaces=65536"));
        assert_eq!(judge(false, "userns_clone", 1), Obstacle::Unknown);
    }

    #[test]
    fn the_profile_names_this_binary_and_no_other() {
        let fix = Obstacle::AppArmor.fix();
        assert!(fix.contains(&apparmor_profile(&env::current_exe().unwrap())) && fix.contains("--isolation none"));
        let profile = apparmor_profile(Path::new("/home/a b/\"*\"/godel"));
        assert!(profile.contains(r#"profile godel "/home/a b/\042\052\042/godel" flags=(unconfined) {"#), "{profile}");
    }
}
