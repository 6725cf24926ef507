# Writes an archive of the file or folder $1 to standard output.
path=$(realpath -e -- "$1")
folder=$(dirname -- "$path")
name=$(basename -- "$path")
# Status 1 only says that a file changed as it was read.
tar --create --hard-dereference --one-file-system --directory "$folder" "./$name" || [ $? = 1 ]
