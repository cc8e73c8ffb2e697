#!/bin/sh
# Arguments that begin with an option are for the daemon. Any others are a command to run.
case ${1--} in
-*) exec memcached "$@" ;;
*) exec "$@" ;;
esac
