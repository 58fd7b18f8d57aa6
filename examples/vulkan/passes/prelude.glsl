// What an engine puts ahead of each of its shaders.
layout(local_size_x_id = 100) in;
#define STORED float
