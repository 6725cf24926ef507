# Makes two apt archives under served/: a signed suite with two components and its updates, and a flat one with a
# detached signature. The keyrings own.gpg and own.asc hold their key, and other.gpg does not.
GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'gpgconf --kill all; rm -rf "$GNUPGHOME"' EXIT

for name in own other; do
    gpg -q --batch --passphrase '' --quick-gen-key "$name@example.invalid" ed25519 sign never
done
gpg --export other@ own@ > own.gpg
gpg --armor --export own@ | sed 's/$/\r/' > own.asc
gpg --export other@ > other.gpg

sha256() {
    sha256sum < "$1" | cut -c -64
}

# package FOLDER NAME VERSION [DEPENDS]
package() {
    rm -rf tree
    mkdir -p tree/DEBIAN tree/usr/share served/pool "served/$1"
    chmod 755 tree/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: m\nDescription: d\n' "$2" "$3" > tree/DEBIAN/control
    if [ $# -gt 3 ]; then
        echo "Depends: $4" >> tree/DEBIAN/control
    fi
    echo "$2 $3" > "tree/usr/share/$2"
    deb=pool/$2_$3.deb
    dpkg-deb -b tree "served/$deb" > /dev/null
    {
        cat tree/DEBIAN/control
        echo "Filename: $deb"
        echo "Size: $(stat -c %s "served/$deb")"
        echo "SHA256: $(sha256 "served/$deb")"
        echo
    } >> "served/$1/Packages"
}

# release FOLDER GPG_OPTION SIGNATURE_FILE
release() (
    cd "served/$1"
    find . -name Packages -exec gzip {} +
    {
        echo "Suite: ${1##*/}"
        echo 'Date: Thu, 21 Apr 2022 17:16:08 UTC'
        echo 'SHA256:'
        find . -name Packages.gz -printf '%P\n' | while read -r list; do
            echo " $(sha256 "$list") $(stat -c %s "$list") $list"
        done
    } > Release
    gpg -q -u own@ "$2" -o "$3" Release
)

package dists/jolly/main/binary-amd64 helper 1
package dists/jolly/universe/binary-amd64 greeter 1 'helper, libc6'
package dists/jolly-updates/main/binary-amd64 helper 2
package dists/jolly-updates/universe/binary-amd64 unwanted 1
package flat helper 3
release dists/jolly --clearsign InRelease
release dists/jolly-updates --clearsign InRelease
release flat --detach-sign Release.gpg
