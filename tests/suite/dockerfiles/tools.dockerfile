# The tools that change owners or users, as Dockerfiles call them.
FROM bookworm-gcc12
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip-whl cron && rm -r /var/lib/apt/lists
RUN groupadd -g 2000 staff2 && useradd -m -u 1234 -g staff2 app && chown -R app:staff2 /opt

WORKDIR /tmp/work
RUN <<END
set -e
mkdir -p own/DEBIAN own/opt/own
printf 'Package: own\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: own\n' > own/DEBIAN/control
printf '#!/bin/sh -e\ninstall -o app -g staff2 /dev/null /opt/own/installed\n' > own/DEBIAN/postinst
chmod 755 own/DEBIAN/postinst
dpkg-deb --build own && dpkg -i own.deb

touch foreign && tar -cf foreign.tar --owner 4321 --group 4321 foreign && tar -xpf foreign.tar -C /opt/own

mkdir own-1.dist-info
printf 'Metadata-Version: 2.1\nName: own\nVersion: 1\n' > own-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > own-1.dist-info/WHEEL
touch own-1.dist-info/RECORD
echo 'print("from pip")' > own.py
python3 -m zipfile -c own-1-py3-none-any.whl own.py own-1.dist-info
python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install --no-index --break-system-packages ./*.whl
END

RUN su app -c 'id -un > /opt/own/su'
USER app
WORKDIR /home/app
RUN echo "$(id -un) $(id -u) $HOME" > user
