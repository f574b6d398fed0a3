# shellcheck shell=sh
# What programs expect of a file system, in the working directory. It prints `fine`, or fails.
set -eu
mkdir probe && cd probe
echo one > a && ln a b && echo two >> b && test "$(stat -c %h a; cat a)" = "$(printf '2\none\ntwo')"
test a -ef b && ! test /usr -ef /etc && ! test . -ef /usr
chmod 640 a && touch -d @1000000000.5 a && test "$(stat -c '%a %.1Y' b)" = '640 1000000000.5'
truncate -s 2 a && test "$(cat b)" = on && fallocate -l 9 a && test "$(wc -c < b)" = 9
mkdir -p x/y && mv a x/y && mv x z && ln -s z/y/a link && cmp link b
seq 300 | xargs touch && test "$(ls | wc -l)" = 303
cp /bin/true program && ./program
# A file's time is the host's, and the guest's clock agrees.
touch now && age=$(($(date +%s) - $(stat -c %Y now))) && test "$age" -ge 0 -a "$age" -lt 30
perl -MIO::Socket::UNIX -MFcntl=:flock -e '
    open my $file, "+>", "gone" or die; unlink "gone"; syswrite $file, "still here";
    truncate $file, 5 or die; -s $file == 5 or die "an unlinked file";
    open my $one, "<", "b"; open my $other, "<", "link"; flock $one, LOCK_EX or die;
    flock $other, LOCK_EX | LOCK_NB and die "a second lock";
    my $server = IO::Socket::UNIX->new(Local => "socket", Listen => 1) or die;
    IO::Socket::UNIX->new(Peer => "socket") or die "a socket";
'
cd .. && rm -r probe
echo fine
