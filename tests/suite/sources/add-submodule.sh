# Makes the repository acme/lib, commits it to acme/calc as the submodule `lib`, and prints that commit.
mkdir repos/acme/lib
cd repos/acme/lib
git init -q
echo in-lib > file
git add .
git commit -qm lib
lib=$(git rev-parse HEAD)

cd ../calc
printf '[submodule "lib"]\npath = lib\nurl = ../lib.git\n' > .gitmodules
git add .
mkdir lib
git update-index --add --cacheinfo "160000,$lib,lib"
git commit -qm 'add lib'
git rev-parse HEAD
