# Changes the root filesystem in every way that we can think of, and hides the changes where it can.
cd /usr/include
cp -p stdio.h /tmp/times
printf X | dd of=stdio.h conv=notrunc status=none
touch -r /tmp/times stdio.h
python3 -Bc "
import mmap, os
mapping = mmap.mmap(os.open('stdlib.h', os.O_RDWR), 0)
mapping[0] ^= 1
os.setxattr('math.h', 'user.mark', b'1')
os.setxattr('net', 'user.mark', b'1')
os.setxattr('/', 'user.mark', b'1')
"
ln errno.h /tmp/link
echo >> /tmp/link
chmod 600 ctype.h
rm time.h
mv arpa swapped
mv netinet arpa
mv swapped netinet
mv scsi /tmp/scsi
ln -s /tmp/scsi scsi
rm -r sound
echo > sound
rm signal.h
mkdir -p signal.h/deep
mkfifo fifo
echo >> /usr/bin/perl
install -D /usr/bin/true /usr/local/bin/secret-program
echo > linux/secret-file
chmod 0 linux signal.h/deep /usr/share
chmod 555 /usr/lib /
