# Copies both repositories to `served`, as a plain HTTP server can offer them to git.
for name in calc lib; do
    git clone -q --bare "repos/acme/$name" "served/acme/$name.git"
    git -C "served/acme/$name.git" update-server-info
done
