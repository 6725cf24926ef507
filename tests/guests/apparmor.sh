# Ubuntu's rule lets a program make a user namespace, and denies it every capability there. Debian's kernel lacks
# the rule, so a profile denies the capabilities, and a file stands in for the setting.
apparmor_parser --replace << END
profile proofbox /opt/test/proofbox flags=(attach_disconnected) {
  file, unix, network, signal, ptrace, mount, umount, pivot_root,
  deny capability,
}
END
mount -t tmpfs none /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
expect 'AppArmor restricts user namespaces' 'proofbox run --no-checkout -- true'
as_user 'proofbox doctor > advice || :'
umount /proc/sys/kernel

# This loads the profile that doctor asks for, less the two lines that need AppArmor 4.
sed -n '/include <tunables/,/^ *}/p' /home/tester/advice | grep -v userns, | apparmor_parser --replace
grep 'proofbox (unconfined)' /sys/kernel/security/apparmor/profiles
check_the_basics
