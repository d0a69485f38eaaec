"""The least that a server could do for a transform: read float32 rows, multiply on every core, and write the scores.

It serves one shape to one connection at a time, reads nothing in the request, checks nothing and reuses its buffers.
"""

import io
import socket
import sys

import numpy as np

port, saved = int(sys.argv[1]), np.load(sys.argv[2])
weights, offset, rows = saved["weights"], saved["offset"], saved["rows"]
scores, header = rows @ weights, io.BytesIO()
np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(scores))
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"

with socket.create_server(("127.0.0.1", port)) as listener:
    while True:
        with listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while start := connection.recv(4096, socket.MSG_PEEK):
                if connection.recv(start.index(b"\r\n\r\n") + 4).startswith(b"GET"):
                    connection.sendall(OK % 0)
                    continue
                connection.recv(header.tell(), socket.MSG_WAITALL)  # the rows' npy header is as long
                connection.recv_into(rows, 0, socket.MSG_WAITALL)
                np.matmul(rows, weights, out=scores)
                scores -= offset
                connection.sendall(OK % (header.tell() + scores.nbytes) + header.getvalue(), socket.MSG_MORE)
                connection.sendall(scores)
