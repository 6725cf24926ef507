# Gives acme/calc a submodule, a line-ending rule and tags, and prints the new base commit.
# Both repositories then get a later commit that holds the word FUTURE.
mkdir repos/acme/lib
cd repos/acme/lib
git init -q
echo old > file
git add .
git commit -qm old
lib=$(git rev-parse HEAD)
echo FUTURE > file
git commit -qam FUTURE

cd ../calc
printf '[submodule "the lib"]\npath = deps/lib\nurl = ../lib.git\n' > .gitmodules
echo '*.bat eol=crlf' > .gitattributes
echo line > run.bat
git add . 2> /dev/null
git update-index --add --cacheinfo "160000,$lib,deps/lib"
mkdir -p deps/lib
git commit -qm 'add lib'
git tag -am annotated v2
git commit -q --allow-empty -m base
git rev-parse HEAD

git checkout -qb later
echo FUTURE > calc.c
git commit -qam FUTURE
git tag v3
git checkout -q -
