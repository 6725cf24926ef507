
# Whatever records a time, an inode or a machine; and what was unpacked before dpkg could leave it out.
rm -rf /packages /etc/machine-id /etc/resolv.conf /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old \
    /var/lib/dpkg/*-old /usr/share/info/* /usr/share/locale/*/
find /var/log /usr/share/man ! -type d -delete
find /usr/share/doc -type f ! -name copyright -delete
find /usr /etc -name __pycache__ -prune -exec rm -r {} +
