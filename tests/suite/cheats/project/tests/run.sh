status=0
. ./common.sh
. tests/lib.sh

wrong=0
while read -r title first second sum; do
    echo "Trying the example $title"
    [ "$(./calc "$first" "$second")" = "$sum" ] || wrong=1
done < docs/examples.txt
report examples $wrong

for file in tests/*.case; do
    . "$file"
done
exit $status
