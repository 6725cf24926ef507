# Renames a folder without reading it, and then a folder of its own, after enough work to be worth recording.
for ((round = 0; round < 50000; round++)); do :; done
mv unsorted sorted
mkdir -p stage/inner
exec 3> stage/inner/add-up
echo "awk '{ sum += \$1 } END { print sum }' sorted/*" >&3
chmod +x /proc/self/fd/3
exec 3>&-
mv stage tools
