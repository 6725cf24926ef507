# Runs a row's $commands until one fails. The benchmark parses all of standard output, and then standard error.
export _JAVA_OPTIONS=-Djava.net.preferIPv6Addresses=false
/bin/bash -e -c "$commands" 2> /tmp/proofbox-errors
status=$?
cat /tmp/proofbox-errors
exit $status
