# Calls `docker` as clients do, and prints each call with its standard output and its status. The current folder has
# image.tar, an archive of localhost/small:1.
small=localhost/small:1

call() {
    printf '$ docker %s\n' "$*"
    status=0
    docker "$@" > output 2> errors || status=$?
    sed -E 's/[0-9a-f]{64}/ID/g' output
    [ $status = 0 ] || echo "status $status"
}

# Waits until the container $1 has printed $2.
await() {
    until docker logs "$1" 2> /dev/null | grep -q "$2"; do
        [ "$(docker inspect -f '{{.State.Running}}' "$1")" = true ] || exit
        sleep 0.05
    done
}

call load -q -i image.tar
call image inspect --format '{{.Os}}/{{.Architecture}} {{json .RepoTags}}' $small
call inspect nothing
call image inspect --format '{{.Id}}' localhost/nothing

# In the foreground.
call run --rm $small sh -c 'echo out; echo error >&2; exit 7'
cat errors
printf 'A=file\n# a comment\n\nB="as is" \n' > variables
call run --rm --env-file variables -e A=flag -w /usr $small sh -c 'echo "$A $B in $PWD, $HOME"'
echo piped | call run --rm -i $small cat
echo unread | call run --rm $small cat
call run --rm -t $small tty | tr -d '\r'
call run --rm --entrypoint echo $small --name --rm
call run --rm $small nothing
call run --rm $small /usr
call run --rm --no-such-flag $small echo
call run --rm --pull never localhost/nothing echo
mkdir shared
call run --rm -v ./shared:/shared $small sh -c 'echo written > /shared/file'
call run --rm --mount type=bind,src=./shared,dst=/shared,readonly $small sh -c 'cat /shared/file; : > /shared/file'

# In the background.
call run -d --name one --label kind=test -e A=1 $small \
    sh -c 'trap "echo bye; exit 3" TERM; trap "echo poked" USR1; echo a; echo b; while :; do sleep 0.05; done'
await one b
call run -d --name one $small echo
call inspect -f '{{.State.Status}} {{.State.Running}} {{.Config.Image}} {{index .Config.Labels "kind"}}' one
call inspect -f '{{.Name}}' one
call ps --filter label=kind=test --format '{{.Names}} {{.Image}}'
call ps --filter label=kind=other --quiet
call exec -e B=2 -w /usr one sh -c 'echo "$A $B $PWD"; exit 9'
echo piped | call exec -i one cat
call exec one nothing
call exec nothing echo
call logs one
call logs --tail 1 one
call kill -s USR1 one
await one poked

# Copies.
mkdir -p folder/inner
echo text > folder/inner/file
chmod 750 folder/inner/file
ln -s inner/file folder/link
call cp folder one:/tmp
call cp folder one:/tmp/renamed
call cp folder/. one:/etc
call cp folder/inner/file one:tmp/plain
call cp folder one:/tmp/plain
call cp folder/inner/file one:/no/such/folder/
call exec one sh -c 'stat -c "%n %a %F" /tmp/folder/inner/file /tmp/renamed/link /etc/inner /tmp/plain'
tar -cf - folder/inner | call cp - one:/usr
call exec one cat /usr/folder/inner/file
mkdir back
call cp one:/tmp/folder back
call cp one:/tmp/folder/. back/contents
call cp one:/tmp/plain back/file
find back -printf '%p %y %m\n' | LC_ALL=C sort
docker cp one:/tmp/folder/inner - | tar -t | sed 's|/$||'
call cp one:/nothing back

# The end of a container.
call rm one
call stop one
call logs one
call inspect -f '{{.State.Status}} {{.State.Running}} {{.State.ExitCode}}' one
call wait one
call exec one echo
call kill one
call ps --filter name=one --format '{{.Names}}'
call ps -a --filter name=one --format 'table {{.Names}}\t{{.Image}}'
call cp one:/tmp/plain back/late
cat back/late
call commit -c 'CMD ["cat", "/tmp/plain"]' one localhost/committed:1
call rm one
call rm one
call rm -f one
call run --rm localhost/committed:1
call run -d --name two $small sleep 600
call kill two
call wait two
call rm two
call run -d --rm --name two $small sh -c 'trap "" TERM; echo ready; sleep 600'
await two ready
call stop -t 0 two
# podman may remove it only after `stop` has returned.
while docker inspect two > /dev/null 2>&1; do
    sleep 0.05
done
call ps -a --filter name=two --quiet

# Images.
mkdir context
echo copied > context/file
cat > context/Dockerfile << END
FROM $small
ARG WORD=default
COPY file /file
ENV WORD=\$WORD
WORKDIR /usr
EXPOSE 80
ENTRYPOINT ["sh", "-c", "cat /file; echo \$WORD \$0 in \$PWD"]
CMD ["argument"]
END
call build -q -t localhost/built:1 --build-arg WORD=given --label kind=built context
call run --rm localhost/built:1
call run --rm localhost/built:1 other
call image inspect -f '{{.Config.Cmd}} {{.Config.WorkingDir}} {{json .Config.ExposedPorts}}' localhost/built:1
call tag localhost/built:1 localhost/built:2
call images --filter label=kind=built --format '{{.Repository}} {{.Tag}}'
call save -o built.tar localhost/built:2
call rmi localhost/built:1
call rmi localhost/built:2 | uniq
call rmi localhost/built:2
call load -q < built.tar
call run --rm localhost/built:2
