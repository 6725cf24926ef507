# Makes the layers of tests.rs in the current folder. $1, if given, is their owner.
mkdir -p scratch tools/bin tools/tmp lower/src upper/src
for name in sh chmod ln mkdir mkfifo mv rm sleep touch truncate; do
    program=$(command -v "$name")
    cp -L "$program" tools/bin/
    for library in $(ldd "$program" | grep -o '/[^ ]*'); do
        mkdir -p "tools$(dirname "$library")"
        cp -L "$library" "tools$library"
    done
done

cd lower/src
for name in chmodded deleted-above edited removed shadowed to-folder untouched; do
    echo "$name" > "$name"
done
for name in gone remade to-link twin; do
    mkdir -p "$name/deep"
    echo a > "$name/a"
    echo b > "$name/deep/b"
done
echo A > twin/a
ln -s untouched link
cd ../..

echo upper > upper/src/shadowed
mknod upper/src/deleted-above c 0 0

find lower upper -exec touch -h -d 2020-01-01 {} +
if [ -n "${1-}" ]; then
    chown -hR "$1" tools lower upper
fi
