# Puts back what save_checkout.sh copied, and leaves every other file alone.
saved=/tmp/proofbox-checkout
is_folder() { [[ -d $1 && ! -L $1 ]]; }

while IFS= read -rd '' file; do
    is_folder "$file" || rm -f -- "$file"
    # Folders that the patch made are empty now, and one of them may stand where a file belongs.
    folder=${file%/*}
    while [ "$folder" != . ] && is_folder "$folder" && rm -d -- "$folder" 2> /dev/null; do
        folder=${folder%/*}
    done
done < $saved/names
tar --extract --warning=no-timestamp --file=$saved/files.tar
